#include "preload/census/walk.h"

#include <algorithm>
#include <utility>

#include "preload/base/clock.h"
#include "preload/census/orphans.h"

namespace vramtrace::preload::census {

namespace {

using Kind = Visit::Kind;
using Native = frameworks::TorchObjects::Kind;

// With their table and queues they take about 60 MiB.
constexpr size_t kMostVisits = 2'000'000;
constexpr size_t kYoungObjects = 10'000;
constexpr size_t kMostOrphans = 300'000;
// The rest of a container with no tensor among this many items is left for last. It is a data set.
constexpr size_t kItemsAtFirst = 2048;
// The rest may be what a running operator has.
constexpr double kEnoughFound = 0.97;

}  // namespace

bool is_users_module(const Heap& heap, Object globals) {
  if (heap.ascii(heap.item(globals, "__name__")) == "__main__") return true;
  const std::string file = heap.text(heap.item(globals, "__file__"));
  return file.ends_with(".py") && file.find("-packages/") == std::string::npos &&
         file.find("/lib/python3") == std::string::npos;
}

void Walk::search_from_variables(uint64_t deadline) {
  deadline_ = deadline;
  // Every module is a root before any is entered, or a function would lead into its globals.
  std::vector<uint32_t> users;
  std::vector<uint32_t> libraries;
  const auto add_globals = [&](Object globals) {
    if (const uint32_t root = globals != 0 ? add({globals, 0, Kind::kGlobals}) : 0)
      (is_users_module(heap_, globals) ? users : libraries).push_back(root);
  };
  const Object modules = heap_.python.modules();
  const auto add_module = [&](Object /*name*/, Object module) {
    if (module != 0 && type_of(module) == heap_.python.module_type)
      add_globals(field(module, kModuleDict));
  };
  add_module(0, heap_.item(modules, "__main__"));
  heap_.for_each_item(modules, add_module);
  const std::vector<Heap::Frame> frames = heap_.running_frames();
  for (const Heap::Frame& frame : frames) add_globals(frame.globals);

  // One root at a time, outermost first: an inner function's argument is seldom the keeper.
  for (const Heap::Frame& frame : frames) {
    if (const uint32_t root = add({frame.address, 0, Kind::kFrame})) users.push_back(root);
  }
  for (const uint32_t root : users) {
    queues_[kData].push_back(root);
    drain(kData);
  }
  drain(kClasses);
  for (const Heap::Frame& frame : frames) {
    heap_.for_each_unfinished(frame, [&](Object container) {
      const uint32_t root = add({container, 0, Kind::kObject, Census::Link::kStatement});
      if (root != 0) queues_[kData].push_back(root);
      return true;
    });
  }
  drain(kClasses);
  queues_[kLibraries].insert(queues_[kLibraries].begin(), libraries.begin(), libraries.end());
  drain(kBulk);
}

void Walk::search_from_orphans(uint64_t deadline) {
  const bool saw_all = !ran_out_;
  for (auto& queue : queues_) queue.clear();
  deadline_ = deadline;
  is_late_ = false;
  // Garbage is mostly young, so a short look finds it even when a long one would run out of time.
  search_from_newest(kYoungObjects, std::nullopt);
  if (!is_done())
    search_from_newest(kMostOrphans, saw_all ? Census::Link::kNative : Census::Link::kUnknown);
}

void Walk::search_from_newest(size_t most, std::optional<Census::Link> living) {
  // A third of the time is kept for the search itself.
  const uint64_t start = now();
  const std::vector<Orphan> orphans = find_orphans(
      heap_, [&](Object object) { return slot_of(object) != 0; }, most,
      start + (deadline_ - std::min(deadline_, start)) / 3 * 2);
  for (const Orphan& orphan : orphans) {
    if (is_done() || !has_time()) return;
    if (slot_of(orphan.object) != 0 || (!orphan.is_garbage && !living)) continue;
    orphan_ = visits_.size();
    reach_object(orphan.object, 0);
    if (visits_.size() == orphan_) return;
    visits_[orphan_].origin = orphan.is_garbage ? Census::Link::kGarbage : *living;
    drain(kGraphs);
  }
}

bool Walk::is_done() const {
  return static_cast<double>(found_bytes_) >=
         kEnoughFound * static_cast<double>(blocks_.wanted_bytes);
}

uint32_t& Walk::slot_of(uintptr_t address) {
  const size_t mask = numbers_.size() - 1;
  size_t at = (address * 0x9E3779B97F4A7C15U >> 32) & mask;
  while (numbers_[at] != 0 && visits_[numbers_[at]].address != address) at = (at + 1) & mask;
  return numbers_[at];
}

uint32_t Walk::add(const Visit& visit) {
  if (visits_.size() * 2 > numbers_.size()) {
    numbers_.assign(numbers_.size() * 4, 0);
    for (uint32_t number = 1; number < visits_.size(); ++number) {
      if (!visits_[number].closes_cycle) slot_of(visits_[number].address) = number;
    }
  }
  uint32_t& slot = slot_of(visit.address);
  if (slot != 0) {
    note_return_to(visit.address, visit.parent);
    return 0;
  }
  if (visits_.size() >= kMostVisits) {
    ran_out_ = is_late_ = true;
    return 0;
  }
  slot = visits_.size();
  visits_.push_back(visit);
  return slot;
}

// A tensor's C++ half is the visit after its own.
void Walk::note_return_to(uintptr_t address, uint32_t parent) {
  if (orphan_ == 0 || parent == 0) return;
  const uint32_t number = slot_of(address);
  const Kind kind = visits_[number].kind;
  if (number != orphan_ && (number != orphan_ + 1 || kind != Kind::kTensor || parent == orphan_))
    return;
  visits_.push_back({.address = address, .parent = parent, .kind = kind, .closes_cycle = true});
  orphan_ = 0;
}

void Walk::reach_object(Object object, uint32_t parent) {
  const uint32_t number = add({object, parent});
  if (number == 0) return;
  const Heap::Class& its = heap_.class_of(object);
  if (its.is_torch)
    heap_.for_each_native(object, [&](uintptr_t native) { reach_native(native, number); });
  const Tier tier = its.sort == Census::Sort::kOptimizer          ? kOptimizers
                    : has_flag(object, kIsType)                   ? kClasses
                    : type_of(object) == heap_.python.module_type ? kLibraries
                                                                  : kData;
  queues_[tier].push_back(number);
}

void Walk::reach_native(uintptr_t address, uint32_t parent) {
  const Native kind = heap_.torch.kind_of(address);
  if (kind == Native::kNone) return;
  const uint32_t number = add({address, parent,
                               kind == Native::kTensor    ? Kind::kTensor
                               : kind == Native::kStorage ? Kind::kStorage
                                                          : Kind::kNode});
  if (number == 0) return;
  if (kind == Native::kStorage) return claim(heap_.torch.block_of_storage(address), 0, number);
  if (kind == Native::kTensor) {
    const auto tensor = heap_.torch.read_tensor(address);
    claim(tensor.block, tensor.layout.bytes, number);
    if (tensor.gradient == 0 && tensor.node == 0) return;
  }
  queues_[kGraphs].push_back(number);
}

void Walk::claim(uintptr_t address, uint64_t used_bytes, uint32_t visit) {
  Block* block = blocks_.all.find(address, Block::kGroup);
  if (block == nullptr) return;
  const uint64_t used = used_bytes == 0 ? block->bytes : std::min(used_bytes, block->bytes);
  block->used_bytes = std::min(block->bytes, block->used_bytes + used);
  if (block->finder != 0) return;
  block->finder = visit;
  if (block->is_wanted) found_bytes_ += block->bytes;
}

void Walk::enter(uint32_t number, bool whole) {
  const Visit visit = visits_[number];
  const auto to_native = [&](uintptr_t native) { reach_native(native, number); };
  const auto to_value = [&](Object /*name*/, Object value) { reach_object(value, number); };
  switch (visit.kind) {
    case Kind::kGlobals:
      // A notebook has its results in Out, and under other names that say less.
      if (const Object out = heap_.item(visit.address, "_oh"); heap_.is_tracked_object(out)) {
        reach_object(out, number);
        drain(kData);
      }
      return enter_object(visit.address, number, true);
    case Kind::kObject:
      return enter_object(visit.address, number, whole);
    case Kind::kFrame:
      return heap_.for_each_local(heap_.frame_at(visit.address), to_value);
    case Kind::kTensor: {
      const auto tensor = heap_.torch.read_tensor(visit.address);
      to_native(tensor.gradient);
      return to_native(tensor.node);
    }
    case Kind::kNode:
      heap_.torch.for_each_python_word(visit.address, [&](uintptr_t word) {
        if (heap_.is_tracked_object(word) && heap_.class_of(word).is_context) to_value(0, word);
      });
      return heap_.torch.for_each_link(visit.address, to_native);
    case Kind::kStorage:
      return;
  }
}

void Walk::enter_object(Object object, uint32_t number, bool whole) {
  // These are reached straight from the object, which has their names.
  if (type_of(object) == heap_.python.function_type) {
    const auto reach = [&](Object /*name*/, Object value) { reach_object(value, number); };
    heap_.for_each_cell(object, reach);
    heap_.for_each_default(object, reach);
  } else if (has_flag(object, kIsType)) {
    const Object base = field(object, kTypeBase);
    if (base != 0 && (field(base, kTypeFlags) & kIsHeapType) != 0) reach_object(base, number);
  }
  size_t items = 0;
  heap_.for_each_child(object, [&](Object child) {
    reach_object(child, number);
    whole = whole || heap_.class_of(child).is_torch;
    if (whole || ++items < kItemsAtFirst) return has_time();
    queues_[kBulk].push_back(number);
    return false;
  });
}

// The job's own data is searched to its end, so that every view of a block is counted. So are its
// gradients and graphs, when the question is what holds everything.
void Walk::drain(Tier last) {
  for (size_t tier = kData; tier <= last && has_time();) {
    if (queues_[tier].empty()) {
      ++tier;
      continue;
    }
    if (tier > (blocks_.wants_all ? kGraphs : kData) && is_done()) return;
    const uint32_t number = queues_[tier].front();
    queues_[tier].pop_front();
    enter(number, tier == kBulk);
    tier = kData;
  }
}

bool Walk::has_time() {
  constexpr uint32_t kTicksPerLook = 64;
  if (++ticks_ % kTicksPerLook == 0 && now() > deadline_) ran_out_ = is_late_ = true;
  return !is_late_;
}

}  // namespace vramtrace::preload::census
