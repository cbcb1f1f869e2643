// Hashes of a thread's Python frames. Equal hashes mean equal stacks only while
// hashes_are_reliable().
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>

#include "preload/stacks/python_stack.h"

namespace vramtrace::preload::python {

// A new code object may take a freed one's address, so this counts the frees of those that
// rely_on_addresses has seen.
inline constinit std::atomic<uint64_t> code_epoch = 0;

// Has the interpreter report them.
void watch_code_objects();
bool hashes_are_reliable();
// After the interpreter was unloaded.
void forget_code_objects();

// By addresses, at a few instructions a frame. It holds for one code_epoch.
inline uint64_t quick_hash(LiveFrame frame) {
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  uint64_t hash = kOdd;
  const auto add = [&](uint64_t word) { hash = std::rotl((hash ^ word) * kOdd, 29); };
  if (frame.python().layout.instruction_scale == 0) {
    for (; frame; frame = frame.caller()) add(frame.position());
  } else {
    for (; frame; frame = frame.caller())
      add(reinterpret_cast<uintptr_t>(frame.code()) + frame.position() * kOdd);
  }
  return hash;
}

void rely_on_addresses(LiveFrame frame);

struct LastingHash {
  uint64_t value = 0;
  bool has_short_lived_code = false;
};

// By what the code says. So a job that makes and frees code at every step, as eval() does, still
// has the same stacks.
LastingHash lasting_hash(LiveFrame frame);

}  // namespace vramtrace::preload::python
