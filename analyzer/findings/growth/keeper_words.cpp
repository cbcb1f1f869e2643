#include "analyzer/findings/growth/keeper_words.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/analyses/keepers.h"
#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"

namespace vramtrace {

namespace {

using Kind = Keeper::Kind;
using Sort = Census::Sort;

std::string with_article(const std::string& noun) {
  return (noun.find_first_of("aeiouAEIO") == 0 ? "an " : "a ") + noun;
}

std::string noun_for(const Census::Node& node) {
  if (node.sort == Sort::kTensor || node.sort == Sort::kParameter) return "tensor";
  if (node.sort == Sort::kModel) return "model";
  if (node.sort == Sort::kOptimizer) return "optimizer";
  return is_any(node.type, {"dict", "list", "tuple", "function"}) ? node.type
                                                                  : short_type(node) + " object";
}

std::string describe_variable(const Keeper& keeper) {
  const size_t pile = keeper.pile.value_or(0);
  const Census::Node& item = *(keeper.pile ? keeper.steps[pile] : keeper.steps.back());
  const std::string items = format_count(keeper.count, noun_for(item));
  const bool is_one = keeper.count == 1;
  const char* graphs = !keeper.has_graphs ? "" : is_one ? " with its graph" : " with their graphs";
  if (pile == 0 || item.link != Census::Link::kItem)
    return (is_one ? with_article(noun_for(item)) : items) + graphs;
  const uint64_t containers = keeper.steps[pile - 1]->objects;
  return containers == 1
             ? fmt::format("{} of {}{}", with_article(keeper.type), items, graphs)
             : fmt::format("{} with {}{}", format_count(containers, keeper.type), items, graphs);
}

// The container, and not its items.
std::string holder_of(const Keeper& keeper) {
  if (keeper.kind == Kind::kStatement) return "the comprehension's " + keeper.type;
  return keeper.pile > 0 ? path_of(keeper, *keeper.pile) : keeper.path;
}

std::string list_of_others(const Keeper& keeper) {
  constexpr size_t kMostOthers = 3;
  std::vector<std::string> paths = keeper.others;
  paths.resize(std::min(paths.size(), kMostOthers));
  if (paths.size() < keeper.others.size())
    paths.push_back(fmt::format("{} more", keeper.others.size() - paths.size()));
  return join(paths, " and ");
}

// For items that are no tensors, nor plain containers of them.
std::string fix_for_objects(const Keeper& keeper, const std::string& holder) {
  const Census::Node& item = *keeper.steps[keeper.pile.value_or(0)];
  if (!keeper.pile) return {};
  if (keeper.steps.back()->sort == Sort::kModel) {
    return fmt::format(
        "move each model to the CPU (.cpu()) before it goes into {}, or drop old entries", holder);
  }
  if (item.link == Census::Link::kAttribute && item.sort != Sort::kTensor) {
    return fmt::format(
        "each {} refers to another through .{}, so the newest keeps them all. Cut that chain",
        noun_for(item), item.name);
  }
  if (keeper.has_graphs || item.sort == Sort::kTensor || item.link != Census::Link::kItem ||
      is_any(item.type, {"dict", "list", "tuple"}))
    return {};
  return fmt::format(
      "drop each {} from {} when it is done with, or give it a CPU copy (.detach().cpu()) or a "
      "number (.item())",
      noun_for(item), holder);
}

std::string fix_for_variable(const Keeper& keeper, const KeptThings& things) {
  const std::string holder = holder_of(keeper);
  const auto metric = std::ranges::find_if(keeper.steps, [](const Census::Node* step) {
    return step->sort == Sort::kMetric || step->type.ends_with("Metric");
  });
  if (keeps_slices(keeper)) {
    return fmt::format(
        "store a .clone() of each slice in {}: a slice of {} keeps all {} of its tensor", holder,
        format_size(keeper.used_bytes / keeper.blocks), format_size(keeper.bytes / keeper.blocks));
  }
  if (things.are_copies && !keeper.pile && !contains_any(holder, {"<", "[*]"})) {
    return fmt::format(
        "{0} still has the last one while the next is made. Write del {0} once it is done with",
        holder);
  }
  if (things.are_copies) {
    return fmt::format(
        "drop each copy from {} before the next is made. If they are kept on purpose, as for an "
        "ensemble, move them to the CPU or use --suppress",
        holder);
  }
  if (metric != keeper.steps.end() && !keeper.has_graphs) {
    const std::string name = path_of(keeper, metric - keeper.steps.begin() + 1);
    return fmt::format(
        "reset the metric once its result is computed: {}",
        (*metric)->sort == Sort::kMetric ? "call " + name + ".reset()" : "empty " + holder);
  }
  if (std::string fix = fix_for_objects(keeper, holder); !fix.empty()) return fix;
  if (things.is_rebuilt) {
    return fmt::format(
        "{} is rebuilt larger at each step, as by torch.cat. Keep its parts on the CPU (.cpu()), "
        "or drop the old ones",
        keeper.path);
  }
  if (keeper.feeds_backward) {
    return fmt::format(
        "{0} keeps the graph of each part until the one backward(). Call backward() on each part's "
        "loss instead, which adds up the same gradients, and put only its .item() into {0}",
        holder);
  }
  const char* evaluate = things.has_needless_graphs ? ", and evaluate under torch.no_grad()" : "";
  if (keeper.has_graphs && !keeper.pile) {
    return fmt::format(
        "each value that goes into {} brings its graph. Use its .item() if it is one number, or "
        "else its .detach(){}",
        holder, evaluate);
  }
  if (keeper.has_graphs) {
    return fmt::format(
        "each tensor in {} keeps its graph. Store its .item() if it is one number, or else its "
        ".detach().cpu(){}",
        holder, evaluate);
  }
  return fmt::format(
      "store a CPU copy (.detach().cpu()) or a number (.item()) in {}, or drop old entries",
      holder);
}

std::string describe_keeper(const Keeper& keeper) {
  switch (keeper.kind) {
    case Kind::kHook:
      return format_count(keeper.count, "hook") + " that were never removed";
    case Kind::kCache:
      return "the arguments and results that an lru_cache remembers";
    case Kind::kException:
      return "the variables in the frames of an exception";
    case Kind::kNotebook:
      return "the results that the notebook's cells have shown";
    case Kind::kGarbage:
      return describe_variable(keeper) + " that only Python's cycle collector can free";
    case Kind::kContext:
    case Kind::kGradient:
      return fmt::format("in {} through the autograd graph", format_count(keeper.count, "cycle"));
    case Kind::kStatement:
      return describe_variable(keeper) + " that a running comprehension is filling";
    case Kind::kNative:
      return describe_variable(keeper) +
             " that no variable leads to: native code or a running statement has it";
    case Kind::kUnknown:
      return describe_variable(keeper) + " whose variable was not found in time";
    case Kind::kVariable:
      break;
  }
  return describe_variable(keeper);
}

}  // namespace

std::string name_keeper(const Keeper& keeper, bool is_old) {
  const Census::Node& root = *keeper.steps.front();
  const bool may_have_grown = is_old && keeper.count > 1 && keeper.kind != Kind::kCache &&
                              keeper.census->reason != Census::Reason::kExit &&
                              keeper.census->reason != Census::Reason::kOutOfMemory;
  return fmt::format("{}{}, {}{}{}", keeper.path,
                     root.link == Census::Link::kLocal ? " in " + root.scope + "()" : "",
                     describe_keeper(keeper), may_have_grown ? " (when last counted)" : "",
                     keeper.others.empty() ? "" : ", and by " + list_of_others(keeper));
}

std::string storing_place(const Keeper& keeper) {
  if (keeper.site == nullptr) return {};
  return format_place(keeper.site) + (keeper.is_site_certain ? "" : " (probably)");
}

const char* remark_on_allocation(const Site* site, const std::optional<Keeper>& keeper) {
  if (!keeper) return "allocated here, kept elsewhere";
  if (keeper->site != site) return "allocated here";
  return keeper->is_site_certain ? "allocated and stored here"
                                 : "allocated, and probably stored, here";
}

std::string fix_for_cycle(const std::optional<Keeper>& keeper) {
  if (keeper && (keeper->kind == Kind::kGarbage || !keeper->cycle.empty())) {
    if (std::string fix = fix_for_keeper(*keeper, {}); !fix.empty()) return fix;
  }
  return "break the reference cycle that holds these tensors, such as an object that keeps its own "
         "bound method, a closure or an exception. torch.utils.viz._cycles.warn_tensor_cycles() "
         "shows it";
}

std::string fix_for_keeper(const Keeper& keeper, const KeptThings& things) {
  switch (keeper.kind) {
    case Kind::kHook:
      return "register the hook once, or keep the handle that registering it returns and call "
             "handle.remove() when done";
    case Kind::kCache:
      return fmt::format(
          "call {}.cache_clear() when its entries are done with, or remove the cache. A maxsize "
          "bounds it, but still keeps that many entries, each with its arguments and its self",
          path_of(keeper, keeper.steps.size() - 1));
    case Kind::kException:
      return things.follows_failure
                 ? kFixForRetry
                 : "drop the exception, whose traceback keeps the variables of every frame. Keep "
                   "str(error) instead, or call traceback.clear_frames(error.__traceback__)";
    case Kind::kNotebook:
      return "end the cell with a semicolon, so that Out does not keep its result, and run %reset "
             "-f out to drop the earlier ones";
    case Kind::kGarbage:
      return keeper.cycle.empty()
                 ? fmt::format(
                       "break the reference cycle that holds {}, or call gc.collect() in the loop",
                       keeper.path)
                 : fmt::format(
                       "break the reference cycle: {} leads back to its start. Hold that through a "
                       "weakref, or set it to None when done",
                       keeper.cycle_path);
    case Kind::kContext:
      return fmt::format(
          "pass the tensor to ctx.save_for_backward() instead of storing it as {}, and read it "
          "from ctx.saved_tensors",
          keeper.path);
    case Kind::kGradient:
      return fmt::format(
          "use torch.autograd.grad(..., create_graph=True) instead of backward(), or set {} = None "
          "after each use",
          keeper.path);
    case Kind::kStatement:
    case Kind::kVariable:
      return fix_for_variable(keeper, things) +
             (keeper.others.empty() ? "" : ". Do the same for " + list_of_others(keeper));
    case Kind::kNative:
    case Kind::kUnknown:
      break;
  }
  return {};
}

}  // namespace vramtrace
