// This is the collector's own test, on a copy of the counts: an object whose references all come
// from within a set, and which nothing else in the set keeps alive, is garbage. It holds for any
// set, so the search need not have been whole.
#include "preload/census/orphans.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "preload/base/clock.h"
#include "proto/ledger/flat_map.h"

namespace vramtrace::preload::census {

namespace {

struct Count {
  uint64_t key = 0;
  uint32_t group = 0;
  uint32_t from_outside = 0;
  bool is_alive = false;
};

// A path should begin at an instance of the user's class, and not at its dict. A tensor or a ctx
// looks as if native code kept it whenever a graph does, so those come last.
size_t rank_of(Heap& heap, Object object, bool is_garbage) {
  const Heap::Class& its = heap.class_of(object);
  if (its.is_torch) return is_garbage ? 5 : its.is_context ? 3 : 4;
  if (!is_garbage) return 0;
  return has_flag(object, kIsHeapType) && !its.is_container ? 1 : 2;
}

}  // namespace

std::vector<Orphan> find_orphans(Heap& heap, const std::function<bool(Object)>& was_reached,
                                 size_t most, uint64_t deadline) {
  std::vector<Object> objects;
  ledger::FlatMap<Count> counts;
  const uint64_t start = now();
  const uint64_t end_of_listing = start + (deadline - std::min(deadline, start)) / 2;
  heap.for_each_tracked([&](Object object) {
    if (!was_reached(object)) {
      objects.push_back(object);
      counts.insert({object, 1, field<uint32_t>(object, 0)});
    }
    return objects.size() < most && now() < end_of_listing;
  });

  // References that there is no time to count only make objects look alive.
  for (const Object object : objects) {
    const bool has_time = heap.for_each_child(object, [&](Object child) {
      Count* count = counts.find(child, 1);
      if (count != nullptr && count->from_outside > 0) --count->from_outside;
      return now() < deadline;
    });
    if (!has_time) break;
  }
  std::vector<Object> alive;
  bool is_certain = true;
  const auto revive = [&](Object object) {
    Count* count = counts.find(object, 1);
    if (count != nullptr && !std::exchange(count->is_alive, true)) alive.push_back(object);
    return is_certain = now() < deadline;
  };
  for (const Object object : objects) {
    if (counts.find(object, 1)->from_outside > 0) revive(object);
  }
  for (size_t at = 0; is_certain && at < alive.size(); ++at) heap.for_each_child(alive[at], revive);

  std::array<std::vector<Orphan>, 6> ranks;
  for (const Object object : std::views::reverse(objects)) {
    const Count& count = *counts.find(object, 1);
    const bool is_garbage = is_certain && !count.is_alive;
    if (is_garbage || count.from_outside > 0)
      ranks[rank_of(heap, object, is_garbage)].push_back({object, is_garbage});
  }
  std::vector<Orphan> orphans;
  for (const auto& rank : ranks) orphans.insert(orphans.end(), rank.begin(), rank.end());
  return orphans;
}

}  // namespace vramtrace::preload::census
