#include "preload/census/census.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <span>
#include <tuple>

#include "preload/base/clock.h"
#include "preload/census/cells.h"
#include "preload/census/labels.h"
#include "preload/census/walk.h"
#include "preload/writer/records.h"
#include "proto/format.h"

namespace vramtrace::preload::census {

namespace {

using Kind = Visit::Kind;
using Link = Census::Link;
using Part = Label::Part;

constexpr size_t kMostNodes = 20'000;

void add_block(std::vector<Census::Holding>& holdings, const Block& block) {
  auto known = std::ranges::find_if(holdings, [&](const Census::Holding& holding) {
    return holding.stack == block.stack && holding.device == block.device;
  });
  if (known == holdings.end()) known = holdings.insert(known, {block.stack, block.device});
  known->bytes += block.bytes;
  ++known->blocks;
  known->old_bytes += block.is_old ? block.bytes : 0;
  known->used_bytes += block.used_bytes;
}

// Paths with the same names and types share their nodes.
class Folder {
 public:
  Folder(Heap& heap, const std::deque<Visit>& visits, Census& census)
      : heap_(heap), visits_(visits), nodes_(census.nodes), places_(visits.size()) {}

  void want(uint32_t number) {
    for (; number != 0 && !places_[number].is_wanted; number = visits_[number].parent) {
      places_[number].is_wanted = true;
      edges_.emplace_back(visits_[number].parent, number);
    }
  }

  // A parent has a lower number than its children, so it has its place before they are labelled.
  bool fold(uint64_t deadline) {
    uint32_t root = 0;
    for (uint32_t number = 1; number < visits_.size(); ++number) {
      if (visits_[number].parent == 0) root = number;
      if (visits_[number].closes_cycle && places_[root].is_wanted) want(number);
    }
    std::ranges::sort(edges_);
    for (std::span rest(edges_); !rest.empty();) {
      if (now() > deadline || nodes_.size() > kMostNodes) return false;
      const uint32_t parent = rest.front().first;
      const size_t count =
          std::ranges::find_if(rest, [&](auto& edge) { return edge.first != parent; }) -
          rest.begin();
      place_children(parent, rest.first(count));
      rest = rest.subspan(count);
    }
    return true;
  }

  // 0 when it has none.
  uint32_t node_of(uint32_t visit) const { return places_[visit].node; }

 private:
  struct Place {
    uint32_t node = 0;
    Part part = Part::kStep;
    bool is_wanted = false;
  };

  void place_children(uint32_t parent, std::span<const std::pair<uint32_t, uint32_t>> edges) {
    Labels labels;
    for (const auto& [from, child] : edges) labels.try_emplace(visits_[child].address);
    if (parent != 0) label_children(heap_, visits_[parent], places_[parent].part, labels);
    for (const auto& [from, child] : edges) {
      const Visit& visit = visits_[child];
      Label& label = labels[visit.address];
      if (parent == 0)
        label = {visit.kind == Kind::kObject ? Part::kStep : Part::kHidden, visit.origin};
      // A cell stands for its value.
      if (const auto cell = cells_.find(parent); cell != cells_.end()) label = cell->second;
      const bool is_cell =
          visit.kind == Kind::kObject && type_of(visit.address) == heap_.python.cell_type;
      if (is_cell && parent != 0) cells_[child] = label;
      const uint32_t above = places_[parent].node;
      const bool is_step = label.part == Part::kStep && (!is_cell || parent == 0);
      places_[child] = {is_step || visit.closes_cycle ? node_for(above, label, visit) : above,
                        label.part, true};
    }
  }

  uint32_t node_for(uint32_t parent, const Label& label, const Visit& visit) {
    const bool is_object = visit.kind == Kind::kObject;
    Census::Node node = {.parent = parent,
                         .link = label.part == Part::kStep ? label.link : Link::kInside,
                         .name = label.name,
                         .type = label.link == Link::kGraph ? ""
                                 : is_object                ? type_name(visit.address)
                                                            : "Tensor",
                         .sort = is_object                    ? heap_.class_of(visit.address).sort
                                 : label.link == Link::kGraph ? Census::Sort::kOther
                                                              : Census::Sort::kTensor,
                         .scope = label.scope,
                         .file = label.file,
                         .closes_cycle = visit.closes_cycle};
    if (const uint32_t repeat = repeat_of(node)) return repeat;
    const auto [known, is_new] = numbers_.try_emplace(
        {parent, node.link, node.name, node.type, node.scope, node.closes_cycle},
        nodes_.size() + 1);
    if (is_new) {
      if (node.file.empty() && is_object) node.file = class_file(visit.address);
      nodes_.push_back(std::move(node));
    }
    Census::Node& shared = nodes_[known->second - 1];
    ++shared.objects;
    if (is_object && has_flag(visit.address, kIsList | kIsTuple | kIsDict))
      shared.items += field(visit.address, kSize);
    return known->second;
  }

  static std::string type_name(Object object) {
    return has_flag(object, kIsType) ? "class" : Heap::class_name(object);
  }

  const std::string& class_file(Object object) {
    const auto [known, is_new] =
        files_.try_emplace(has_flag(object, kIsType) ? object : type_of(object));
    if (is_new) known->second = file_of_class(heap_, object);
    return known->second;
  }

  // A linked list repeats its steps. Twice is still a path, as in model.model.
  uint32_t repeat_of(const Census::Node& node) {
    uint32_t nearest = 0;
    size_t length = 0;
    for (uint32_t at = node.parent; at != 0; at = nodes_[at - 1].parent) {
      const Census::Node& above = nodes_[at - 1];
      if (++length == format::kMaxPathSteps) return node.parent;
      if (node.closes_cycle || above.link != node.link || above.name != node.name ||
          above.type != node.type)
        continue;
      if (nearest != 0) {
        ++nodes_[nearest - 1].objects;
        return nearest;
      }
      nearest = at;
    }
    return 0;
  }

  Heap& heap_;
  const std::deque<Visit>& visits_;
  std::vector<Census::Node>& nodes_;
  std::vector<Place> places_;
  std::vector<std::pair<uint32_t, uint32_t>> edges_;  // Parents and children.
  std::map<std::tuple<uint32_t, Link, std::string, std::string, std::string, bool>, uint32_t>
      numbers_;
  std::map<uint32_t, Label> cells_;
  std::map<Object, std::string> files_;
};

Census::Optimizer read_optimizer(Heap& heap, Object optimizer) {
  Object defaults = heap.attribute(optimizer, "defaults");
  if (defaults != 0 && !has_flag(defaults, kIsDict)) defaults = 0;
  const Object foreach = heap.item(defaults, "foreach");
  return {Heap::class_name(optimizer), foreach != 0 && foreach != heap.python.false_object &&
                                           heap.item(defaults, "fused") != heap.python.true_object};
}

std::vector<Census::Optimizer> optimizers_among(Heap& heap, const std::deque<Visit>& visits) {
  // A job keeps its optimizer near a variable, and the search begins at those.
  constexpr size_t kFirstVisits = 200'000;
  constexpr size_t kMostOptimizers = 8;
  std::vector<Census::Optimizer> optimizers;
  for (const Visit& visit : visits | std::views::take(kFirstVisits)) {
    if (visit.kind == Kind::kObject && visit.address != 0 && optimizers.size() < kMostOptimizers &&
        heap.class_of(visit.address).sort == Census::Sort::kOptimizer) {
      optimizers.push_back(read_optimizer(heap, visit.address));
    }
  }
  return optimizers;
}

void drop_below(Census& census, uint64_t least_bytes) {
  const auto is_small = [&](const Census::Holding& holding) { return holding.bytes < least_bytes; };
  std::erase_if(census.not_found, is_small);
  std::vector<uint32_t> numbers(census.nodes.size() + 1);  // At first, whether a node stays.
  for (size_t at = census.nodes.size(); at > 0; --at) {
    Census::Node& node = census.nodes[at - 1];
    std::erase_if(node.holdings, is_small);
    if (!node.holdings.empty() || numbers[at] != 0) numbers[at] = numbers[node.parent] = 1;
  }
  numbers[0] = 0;
  std::vector<Census::Node> kept;
  for (size_t at = 1; at < numbers.size(); ++at) {
    if (numbers[at] == 0) continue;
    kept.push_back(std::move(census.nodes[at - 1]));
    kept.back().parent = numbers[kept.back().parent];
    numbers[at] = kept.size();
  }
  census.nodes = std::move(kept);
}

}  // namespace

Census take_census(const Python& python, Blocks& blocks, uint64_t deadline) {
  const uint64_t start = now();
  const auto after = [&](uint64_t percent) {
    return start + (deadline - std::min(deadline, start)) * percent / 100;
  };
  Heap heap(python);
  Walk walk(heap, blocks);
  walk.search_from_variables(after(45));
  if (!walk.is_done()) walk.search_from_orphans(after(70));

  Census census;
  Folder folder(heap, walk.visits(), census);
  blocks.all.for_each([&](const Block& block) { folder.want(block.finder); });
  const bool is_folded = folder.fold(after(85));
  census.out_of_time = !is_folded || (walk.ran_out_of_time() && !walk.is_done());
  blocks.all.for_each([&](const Block& block) {
    const uint32_t node = folder.node_of(block.finder);
    add_block(node != 0 ? census.nodes[node - 1].holdings : census.not_found, block);
  });
  census.optimizers = optimizers_among(heap, walk.visits());
  write_storing_cells(heap, census, after(95));
  return census;
}

void prune(Census& census) {
  for (uint64_t least = 4096; record::encode(census).size() > format::kMaxCensusBytes; least *= 2)
    drop_below(census, least);
}

}  // namespace vramtrace::preload::census
