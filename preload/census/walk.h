// The search: breadth first from Python's variables, until it has found the blocks or is out of
// time.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "preload/census/blocks.h"
#include "preload/census/heap.h"

namespace vramtrace::preload::census {

struct Visit {
  enum class Kind : uint8_t { kObject, kGlobals, kFrame, kTensor, kStorage, kNode };

  uintptr_t address = 0;
  uint32_t parent = 0;  // Visits are numbered from 1, and a root has none.
  Kind kind = Kind::kObject;
  Census::Link origin = Census::Link::kGlobal;  // Of a root.
  bool closes_cycle = false;                    // It is its own root again.
};

// Whether the globals are those of a file that is not installed.
bool is_users_module(const Heap& heap, Object globals);

class Walk {
 public:
  Walk(Heap& heap, Blocks& blocks) : heap_(heap), blocks_(blocks) {}

  // The deadlines are times of now().
  void search_from_variables(uint64_t deadline);
  // Goes on from the objects that no variable leads to.
  void search_from_orphans(uint64_t deadline);

  bool is_done() const;
  bool ran_out_of_time() const { return ran_out_; }
  const std::deque<Visit>& visits() const { return visits_; }

 private:
  // The order in which what has been reached is entered, so that paths are the plain ones. A weight
  // belongs to its model, although an optimizer or a graph may lead to it in fewer steps.
  enum Tier : uint8_t { kData, kOptimizers, kGraphs, kClasses, kLibraries, kBulk, kTiers };

  // `living` is the link for those that are no garbage. Without it they are passed over.
  void search_from_newest(size_t most, std::optional<Census::Link> living);
  uint32_t& slot_of(uintptr_t address);
  // Returns the new visit's number, or 0 when the address has had one.
  uint32_t add(const Visit& visit);
  void reach_object(Object object, uint32_t parent);
  void reach_native(uintptr_t address, uint32_t parent);
  void note_return_to(uintptr_t address, uint32_t parent);
  void claim(uintptr_t address, uint64_t used_bytes, uint32_t visit);
  void enter(uint32_t number, bool whole);
  void enter_object(Object object, uint32_t number, bool whole);
  void drain(Tier last);
  bool has_time();

  Heap& heap_;
  Blocks& blocks_;
  std::deque<Visit> visits_ = std::deque<Visit>(1);
  std::vector<uint32_t> numbers_ = std::vector<uint32_t>(1 << 14);  // A hash table, by address.
  std::array<std::deque<uint32_t>, kTiers> queues_;
  uint64_t found_bytes_ = 0;  // Of the wanted blocks.
  uint64_t deadline_ = 0;
  uint32_t ticks_ = 0;
  bool is_late_ = false;
  bool ran_out_ = false;
  uint32_t orphan_ = 0;  // The root that is being searched from, until a path returns to it.
};

}  // namespace vramtrace::preload::census
