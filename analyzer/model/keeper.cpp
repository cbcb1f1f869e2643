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
    case Link::kDefault:
      return ".<default>." + node.name;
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

// A library's private attributes say nothing. Where they lead to an instance of the user's class,
// that class stands for them.
std::string text_of(std::span<const Node* const> steps) {
  std::string text;
  std::string before_library;
  bool is_private = false;
  for (size_t at = 0; at < steps.size(); ++at) {
    const Node& step = *steps[at];
    const bool is_users = step.link > Link::kStatement && !step.file.empty();
    is_private =
        step.objects <= 1 &&
        (is_private || (step.link == Link::kAttribute && step.name.starts_with('_') &&
                        !step.name.starts_with("__") && (at == 1 || steps[at - 1]->file.empty())));
    text += text_of(step, at == 0);
    if (is_users && is_private) text = before_library + ".<" + short_type(step) + '>';
    if (at == 0 || is_users || step.objects > 1 || is_table_of_hooks(step.name)) {
      before_library = text;
      is_private = false;
    }
  }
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
    std::pair<uint64_t, uint32_t> largest;  // A holding's weight and stack.
  };

  Tree(const Census& census, const Weigh& weigh)
      : census_(census), sums_(census.nodes.size() + 1), children_(sums_.size()) {
    for (size_t number = census.nodes.size(); number > 0; --number) {
      Sum& sum = sums_[number];
      for (const Census::Holding& holding : node(number).holdings) {
        if (weigh(holding) > 0)
          add(sum, {weigh(holding),
                    holding.bytes,
                    holding.blocks,
                    holding.used_bytes,
                    0,
                    {weigh(holding), holding.stack}});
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

  // The nodes below this one that are keepers of their own. A model stands for its layers and its
  // weights, but not for a list or a graph that any of them has.
  void add_parts(size_t number, std::vector<size_t>& parts) const {
    const Sort sort = node(number).sort;
    for (const size_t child : children_[number]) {
      const Node& below = node(child);
      if (below.link == Link::kGraph || below.closes_cycle) continue;
      const bool is_one_thing = sort == Sort::kModel || sort == Sort::kMetric;
      if (is_one_thing && below.sort == Sort::kModel) {
        add_parts(child, parts);
      } else if (!is_one_thing || !is_tensor(below) || sums_[child].weight_in_graphs > 0) {
        parts.push_back(child);
      }
    }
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
    keeper.stack = below.largest.second;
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
    sum = {sum.weight + more.weight,
           sum.bytes + more.bytes,
           sum.blocks + more.blocks,
           sum.used_bytes + more.used_bytes,
           sum.weight_in_graphs + more.weight_in_graphs,
           std::max(sum.largest, more.largest)};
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

std::string short_type(const Node& node) { return node.type.substr(node.type.rfind('.') + 1); }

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
  std::vector<size_t> forks;
  const auto end_of = [&](size_t number, std::vector<size_t>* beside) {
    while (is_main_part(tree.heaviest_child(number), tree.sum(number).weight)) {
      const size_t next = tree.heaviest_child(number);
      for (const size_t other : tree.children(number)) {
        if (beside != nullptr && other != next && is_main_part(other, tree.sum(next).weight))
          beside->push_back(other);
      }
      number = next;
    }
    return number;
  };
  Keeper keeper = tree.keeper_at(end_of(last, &forks));
  if (keeper.kind != Kind::kVariable) return keeper;
  for (const size_t fork : forks) {
    const Keeper other = tree.keeper_at(end_of(fork, nullptr));
    // One that parts below the pile goes with its items.
    if (!keeper.pile || std::ranges::count(other.steps, keeper.steps[*keeper.pile]) == 0)
      keeper.others.push_back(path_of(other, other.pile.value_or(SIZE_MAX)));
  }
  return keeper;
}

std::vector<Keeper> keepers_in(const Census& census) {
  const Tree tree(census, [](const Census::Holding& holding) { return holding.bytes; });
  std::vector<Keeper> keepers;
  for (std::vector<size_t> open = tree.children(0); !open.empty();) {
    const size_t number = open.back();
    open.pop_back();
    const Node& node = tree.node(number);
    const bool is_end =
        node.objects > 1 || node.link == Link::kCache ||
        (node.sort != Sort::kOther && node.sort != Sort::kModel && node.sort != Sort::kMetric);
    Keeper keeper = tree.keeper_at(number);
    std::vector<size_t> parts;
    if (!is_end) tree.add_parts(number, parts);
    keeper.has_graphs &= parts.empty();
    for (const size_t part : parts) {
      open.push_back(part);
      keeper.bytes -= std::min(keeper.bytes, tree.sum(part).bytes);
      keeper.blocks -= std::min(keeper.blocks, tree.sum(part).blocks);
      keeper.used_bytes -= std::min(keeper.used_bytes, tree.sum(part).used_bytes);
    }
    if (keeper.bytes > 0) keepers.push_back(std::move(keeper));
  }
  std::ranges::stable_sort(keepers, std::greater(), &Keeper::bytes);
  return keepers;
}

}  // namespace vramtrace
