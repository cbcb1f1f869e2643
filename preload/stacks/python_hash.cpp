#include "preload/stacks/python_hash.h"

#include <array>

#include "preload/stacks/code_prints.h"
#include "preload/stacks/hash.h"
#include "preload/stacks/notebook.h"

namespace vramtrace::preload::python {

namespace {

using Dealloc = void (*)(void*);

constinit CodePrints code_prints;
constinit std::atomic<Dealloc> real_code_dealloc = nullptr;

// A flag for each code object that a quick hash may stand for, by a hash of its address.
std::atomic<bool>& flag_of(const void* code) {
  static constinit std::array<std::atomic<bool>, 1 << 17> flags = {};
  Hash hash;
  hash.add(code, 0);
  return flags[hash.value() % flags.size()];
}

// In a print. Such code, as "<module>" of "<string>", is what eval() makes and frees at once.
constexpr uint64_t kShortLived = 1;

void on_code_dealloc(void* code) {
  code_prints.forget(reinterpret_cast<uintptr_t>(code));
  if (flag_of(code).load(std::memory_order_relaxed)) {
    flag_of(code) = false;
    ++code_epoch;
  }
  real_code_dealloc.load(std::memory_order_relaxed)(code);
}

// From Python 3.12 the interpreter has a frame of its own above it.
bool is_outermost(LiveFrame frame) {
  const LiveFrame caller = frame.caller();
  return !caller || (frame.python().layout.minor >= 12 && !caller.caller());
}

// Its file, its name, and all that its lines follow from.
[[gnu::noinline]] uint64_t take_print(LiveFrame frame) {
  static constinit std::atomic<uint64_t> serial = 0;
  if (!frame.python().watched || !frame.has_code()) return 0;
  const void* code = frame.code();
  const Layout& layout = frame.python().layout;
  const std::hash<std::string_view> hash_of;
  const std::string file = frame.file();
  const std::string name = read_string(layout, read_at(code, layout.code_name));
  Hash hash;
  hash.add(hash_of(file), hash_of(name));
  const auto* lines = read_at<const char*>(code, layout.code_name + kLinesAfterName);
  // A cell that runs again has a new number, which only a new stack asks for.
  const bool is_plain = lines != nullptr && std::strcmp(class_of(lines), "bytes") == 0 &&
                        !notebook::may_be_cell(file);
  hash.add(
      is_plain ? hash_of({lines + kBytesData, read_at<size_t>(lines, kStringLength)}) : ++serial,
      read_at<int>(code, layout.code_first_line));
  const bool is_short_lived = file.starts_with('<') && name.starts_with('<') && file != "<shim>" &&
                              !file.starts_with("<frozen ") && !is_outermost(frame);
  const uint64_t print = (hash.value() & ~kShortLived) | (is_short_lived ? kShortLived : 0);
  code_prints.add(reinterpret_cast<uintptr_t>(code), print);
  return print;
}

}  // namespace

LastingHash lasting_hash(LiveFrame frame) {
  const bool has_addresses = frame.python().layout.instruction_scale == 0;
  Hash hash;
  uint64_t all_prints = 0;
  for (; frame; frame = frame.caller()) {
    const auto code = reinterpret_cast<uintptr_t>(frame.code());
    const std::optional<uint64_t> known = code_prints.find(code);
    const uint64_t print = known ? *known : take_print(frame);
    hash.add(print, frame.position() - (has_addresses ? code : 0));
    all_prints |= print;
  }
  return {hash.value(), (all_prints & kShortLived) != 0};
}

void rely_on_addresses(LiveFrame frame) {
  for (; frame; frame = frame.caller())
    flag_of(frame.code()).store(true, std::memory_order_relaxed);
}

void watch_code_objects() {
  Interpreter* python = supported_interpreter();
  if (python == nullptr || python->watched) return;
  const std::atomic_ref slot(*reinterpret_cast<Dealloc*>(python->code_type + kTypeDealloc));
  Dealloc current = slot.load();
  if (current == on_code_dealloc) return;  // Another thread is here too.
  real_code_dealloc = current;
  if (slot.compare_exchange_strong(current, on_code_dealloc)) python->watched = true;
}

bool hashes_are_reliable() {
  const Interpreter* python = supported_interpreter();
  return python == nullptr || python->watched;
}

void forget_code_objects() {
  code_prints.clear();
  ++code_epoch;
}

}  // namespace vramtrace::preload::python
