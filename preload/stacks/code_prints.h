// A hash of what each live code object says about its lines, by the object's address.
//
// No call takes a lock: a slot holds the print, and the print mixed with the address, which a torn
// pair fails.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

namespace vramtrace::preload::python {

class CodePrints {
 public:
  std::optional<uint64_t> find(uintptr_t code) const {
    for (const Slot& slot : sets_[set_of(code)]) {
      const uint64_t print = slot.print.load(std::memory_order_relaxed);
      if ((slot.check.load(std::memory_order_relaxed) ^ print) == code) return print;
    }
    return std::nullopt;
  }

  // The caller's frame must keep the object alive.
  void add(uintptr_t code, uint64_t print) {
    Set& set = sets_[set_of(code)];
    Slot& slot = set[set[0].check.load(std::memory_order_relaxed) == 0 ? 0 : 1];
    slot.print.store(print, std::memory_order_relaxed);
    slot.check.store(print ^ code, std::memory_order_relaxed);
  }

  void forget(uintptr_t code) {
    for (Slot& slot : sets_[set_of(code)]) {
      if (slot.check.load(std::memory_order_relaxed) != 0) slot.check = 0;
    }
  }

  void clear() {
    for (Set& set : sets_) set[0].check = set[1].check = 0;
  }

 private:
  struct Slot {
    std::atomic<uint64_t> print = 0;
    std::atomic<uint64_t> check = 0;
  };
  using Set = std::array<Slot, 2>;
  static constexpr int kSetBits = 13;

  static size_t set_of(uintptr_t code) { return code * 0x9E3779B97F4A7C15 >> (64 - kSetBits); }

  alignas(64) std::array<Set, 1 << kSetBits> sets_ = {};
};

}  // namespace vramtrace::preload::python
