#include "analyzer/model/keeper.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "analyzer/base/strings.h"
#include "analyzer/frameworks/keepers.h"

namespace vramtrace {

namespace {

using Kind = Keeper::Kind;
using Link = Census::Link;
using Node = Census::Node;
using Sort = Census::Sort;

bool is_tensor(const Node& node) {
  return node.sort == Sort::kTensor || node.sort == Sort::kParameter;
}

// "collections.deque" is a deque.
std::string short_type(const Node& node) { return node.type.substr(node.type.rfind('.') + 1); }

std::string text_of(const Node& node, bool is_root) {
  switch (node.link) {
    case Link::kGlobal:
      return is_any(node.scope, {"", "__main__", "__mp_main__"}) ? node.name
                                                                 : node.scope + '.' + node.name;
    case Link::kLocal:
      return is_root ? node.name : fmt::format(".<{}>.{}", node.scope, node.name);
    case Link::kGarbage:
    case Link::kNative:
    case Link::kUnknown:
    case Link::kStatement:
      return is_autograd_context(node) ? "ctx" : '<' + short_type(node) + '>';
    case Link::kAttribute:
      return '.' + node.name;
    case Link::kKey:
      return fmt::format("[\"{}\"]", node.name);
    case Link::kIndex:
      return '[' + node.name + ']';
    case Link::kItem:
      return "[*]";
    case Link::kClosure:
      return ".<closure>." + node.name;
    case Link::kCache:
      return ".<cache>";
    case Link::kGraph:
      return ".<graph>";
    case Link::kContext:
      return ".<ctx>";
    case Link::kInside:
      break;
  }
  return node.sort == Sort::kTraceback ? ".__traceback__" : ".<" + short_type(node) + '>';
}

std::string text_of(std::span<const Node* const> steps) {
  std::string text;
  for (const Node* step : steps) text += text_of(*step, step == steps.front());
  return text;
}

// A census's tree, with the sums below each node. Nodes are numbered from 1, and 0 is above all.
class Tree {
 public:
  struct Sum {
    uint64_t weight = 0;
    uint64_t bytes = 0;
    uint64_t blocks = 0;
    uint64_t used_bytes = 0;
    uint64_t weight_in_graphs = 0;
  };

  Tree(const Census& census, const Weigh& weigh)
      : census_(census), sums_(census.nodes.size() + 1), children_(sums_.size()) {
    for (size_t number = census.nodes.size(); number > 0; --number) {
      Sum& sum = sums_[number];
      for (const Census::Holding& holding : node(number).holdings) {
        if (weigh(holding) > 0)
          add(sum, {weigh(holding), holding.bytes, holding.blocks, holding.used_bytes});
      }
      if (node(number).link == Link::kGraph) sum.weight_in_graphs = sum.weight;
      add(sums_[node(number).parent], sum);
      children_[node(number).parent].push_back(number);
    }
  }

  const Node& node(size_t number) const { return census_.nodes[number - 1]; }
  const Sum& sum(size_t number) const { return sums_[number]; }
  const std::vector<size_t>& children(size_t number) const { return children_[number]; }

  // 0 when it has none.
  size_t heaviest_child(size_t number) const {
    const auto found = std::ranges::max_element(children_[number], {},
                                                [&](size_t child) { return sums_[child].weight; });
    return found != children_[number].end() ? *found : 0;
  }

  Keeper keeper_at(size_t last) const {
    Keeper keeper{.census = &census_, .steps = steps_to(last)};
    keeper.pile = pile_of(keeper.steps);
    // What lies inside a model that is kept, a cache or a traceback is beside the point.
    for (size_t at = 0; at < keeper.steps.size(); ++at) {
      const Node& step = *keeper.steps[at];
      if (step.link != Link::kCache && step.sort != Sort::kTraceback &&
          (step.sort != Sort::kModel || at < keeper.pile.value_or(SIZE_MAX))) {
        continue;
      }
      keeper.steps.resize(at + 1);
      if (keeper.pile > at) keeper.pile.reset();
    }
    const Sum& below = sums_[number_of(keeper.steps.back())];
    keeper.bytes = below.bytes;
    keeper.blocks = below.blocks;
    keeper.used_bytes = below.used_bytes;
    const std::vector<size_t>& next = children_[number_of(keeper.steps.back())];
    keeper.has_graphs = below.weight_in_graphs > 0 || std::ranges::any_of(next, [&](size_t child) {
                          return node(child).link == Link::kGraph && node(child).objects > 1;
                        });
    add_cycle(keeper);
    keeper.kind = kind_of(keeper);
    if (keeper.kind == Kind::kContext || keeper.kind == Kind::kGradient)
      keeper.steps = keeper.cycle;
    if (keeper.kind == Kind::kHook) keeper.pile = *hooks_in(keeper.steps) + 1;
    const size_t pile = keeper.pile.value_or(0);
    keeper.type = short_type(*(pile > 0      ? keeper.steps[pile - 1]
                               : keeper.pile ? keeper.steps.front()
                                             : keeper.steps.back()));
    keeper.count = (keeper.pile ? keeper.steps[pile] : keeper.steps.back())->objects;
    // The newest item is usually found under the loop's own variable.
    if (keeper.kind == Kind::kHook ||
        (pile > 0 && keeper.steps[pile - 1]->items == keeper.count + 1))
      keeper.count = keeper.steps[pile - 1]->items;
    keeper.path = text_of(keeper.steps);
    if (const Node* twin = keeper.kind == Kind::kGradient ? named_twin(*keeper.steps[0]) : nullptr)
      keeper.path = text_of(*twin, true) + text_of(std::span(keeper.steps).subspan(1));
    keeper.cycle_path = text_of(keeper.cycle);
    return keeper;
  }

 private:
  static void add(Sum& sum, const Sum& more) {
    sum = {sum.weight + more.weight, sum.bytes + more.bytes, sum.blocks + more.blocks,
           sum.used_bytes + more.used_bytes, sum.weight_in_graphs + more.weight_in_graphs};
  }

  size_t number_of(const Node* step) const { return step - census_.nodes.data() + 1; }

  // Up to its first graph.
  Keeper::Steps steps_to(size_t number) const {
    Keeper::Steps steps;
    for (; number != 0; number = node(number).parent) {
      if (node(number).link == Link::kGraph && node(number).parent != 0) {
        steps.clear();
      } else {
        steps.push_back(&node(number));
      }
    }
    std::ranges::reverse(steps);
    return steps;
  }

  // A model's layers are many too, but always as many.
  static std::optional<size_t> pile_of(const Keeper::Steps& steps) {
    std::optional<size_t> pile;
    uint64_t most = 1;
    for (size_t at = 0; at < steps.size(); ++at) {
      const bool is_layer =
          at > 0 && steps[at - 1]->sort == Sort::kModel && steps[at]->sort == Sort::kModel;
      const uint64_t times =
          steps[at]->objects / std::max<uint64_t>(at > 0 ? steps[at - 1]->objects : 1, 1);
      if (is_layer || times <= most) continue;
      most = times;
      pile = at;
    }
    return pile;
  }

  // Each of the hooks may have every tensor, which the census then finds under the first alone.
  static std::optional<size_t> hooks_in(const Keeper::Steps& steps) {
    constexpr uint64_t kMostHooksOnPurpose = 3;
    for (size_t at = 0; at + 1 < steps.size(); ++at) {
      if (is_table_of_hooks(steps[at]->name) &&
          steps[at]->items > kMostHooksOnPurpose * steps[at]->objects)
        return at;
    }
    return std::nullopt;
  }

  void add_cycle(Keeper& keeper) const {
    const Node* most = nullptr;
    for (const Node& closer : census_.nodes) {
      if (!closer.closes_cycle || (most != nullptr && closer.objects <= most->objects)) continue;
      Keeper::Steps steps = steps_to(number_of(&closer));
      if (steps.front() != keeper.steps.front()) continue;
      most = &closer;
      keeper.cycle = std::move(steps);
    }
  }

  static Kind kind_of(const Keeper& keeper) {
    const Node& root = *keeper.steps.front();
    const Node& last = *keeper.steps.back();
    const bool cycles_through_graph = keeper.cycle.size() > 1 &&
                                      !keeper.cycle.back()->closes_cycle &&
                                      keeper.pile.value_or(0) == 0;
    if (root.link == Link::kGarbage) return Kind::kGarbage;
    if (last.sort == Sort::kTraceback) return Kind::kException;
    if (last.link == Link::kCache) return Kind::kCache;
    if (cycles_through_graph && is_autograd_context(root)) return Kind::kContext;
    if (cycles_through_graph && is_tensor(root) && keeper.cycle[1]->name == "grad")
      return Kind::kGradient;
    if (hooks_in(keeper.steps)) return Kind::kHook;
    if (root.link == Link::kGlobal && root.name == "Out") return Kind::kNotebook;
    if (root.link == Link::kStatement) return Kind::kStatement;
    return root.link == Link::kNative    ? Kind::kNative
           : root.link == Link::kUnknown ? Kind::kUnknown
                                         : Kind::kVariable;
  }

  // The variable that has the newest tensor from the same stack.
  const Node* named_twin(const Node& orphan) const {
    for (const size_t root : children_[0]) {
      const Node& other = node(root);
      if (other.link <= Link::kLocal && is_tensor(other) && !other.holdings.empty() &&
          std::ranges::count(orphan.holdings, other.holdings[0].stack, &Census::Holding::stack) > 0)
        return &other;
    }
    return nullptr;
  }

  const Census& census_;
  std::vector<Sum> sums_;
  std::vector<std::vector<size_t>> children_;
};

}  // namespace

std::string path_of(const Keeper& keeper, size_t count) {
  return text_of(std::span(keeper.steps).first(std::min(count, keeper.steps.size())));
}

std::optional<Keeper> keeper_in(const Census& census, const Weigh& weigh) {
  const Tree tree(census, weigh);
  uint64_t all = tree.sum(0).weight;
  for (const Census::Holding& holding : census.not_found)
    all += census.out_of_time ? 0 : weigh(holding);
  // Three variables may share the blocks of one line.
  const auto is_main_part = [&](size_t number, uint64_t whole) {
    return number != 0 && tree.sum(number).weight > whole / 4;
  };
  size_t last = tree.heaviest_child(0);
  if (!is_main_part(last, all)) return std::nullopt;
  // One tensor with no variable may be the running statement's result, about to replace another.
  if (const Node& root = tree.node(last);
      root.link > Link::kGarbage && root.objects == 1 && is_tensor(root)) {
    for (const size_t other : tree.children(0)) {
      if (tree.node(other).link <= Link::kLocal && is_main_part(other, all)) last = other;
    }
  }
  while (is_main_part(tree.heaviest_child(last), tree.sum(last).weight))
    last = tree.heaviest_child(last);
  return tree.keeper_at(last);
}

std::vector<Keeper> keepers_in(const Census& census) {
  const Tree tree(census, [](const Census::Holding& holding) { return holding.bytes; });
  std::vector<Keeper> keepers;
  for (std::vector<size_t> open = tree.children(0); !open.empty();) {
    const size_t number = open.back();
    open.pop_back();
    const Node& node = tree.node(number);
    const bool is_one_thing = node.sort == Sort::kModel || node.sort == Sort::kMetric;
    const bool is_end = node.objects > 1 || node.link == Link::kCache ||
                        (node.sort != Sort::kOther && !is_one_thing);
    Keeper keeper = tree.keeper_at(number);
    // A model stands for its layers and its weights, but not for a list that it has.
    for (const size_t child : tree.children(number)) {
      const Node& below = tree.node(child);
      if (is_end || below.link == Link::kGraph || below.closes_cycle ||
          (is_one_thing && (below.sort == Sort::kModel || is_tensor(below)))) {
        continue;
      }
      open.push_back(child);
      keeper.bytes -= std::min(keeper.bytes, tree.sum(child).bytes);
      keeper.blocks -= std::min(keeper.blocks, tree.sum(child).blocks);
      keeper.used_bytes -= std::min(keeper.used_bytes, tree.sum(child).used_bytes);
    }
    if (keeper.bytes > 0) keepers.push_back(std::move(keeper));
  }
  std::ranges::stable_sort(keepers, std::greater(), &Keeper::bytes);
  return keepers;
}

}  // namespace vramtrace
