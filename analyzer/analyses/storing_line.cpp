// Storing a tensor makes no call that the recorder sees, so the line is searched for by the
// keeper's name. That is advice only: no verdict turns on it.
#include <algorithm>
#include <tuple>

#include "analyzer/analyses/keepers.h"
#include "analyzer/analyses/user_source.h"
#include "analyzer/base/strings.h"
#include "analyzer/blame/stores.h"
#include "analyzer/frameworks/statements.h"

namespace vramtrace {

namespace {

using Link = Census::Link;
using Node = Census::Node;

// With more lines than this to choose from, and nothing to go by, none is named.
constexpr size_t kMostRivals = 3;

// What the only matching line needs before it is named without "probably".
enum class Proof { kNothing, kATie, kOutOfReach };

class Search {
 public:
  Search(const Process& process, Code& code, uint32_t stack, Keeper& keeper)
      : source_(process, code), keeper_(keeper), stack_(process.stacks.sites(stack)) {
    std::erase_if(stack_, [](const Site* site) { return !UserSource::is_users(site); });
    for (const Node* step : keeper.steps) source_.add_file(step->file);
  }

  void find() {
    if (keeper_.kind == Keeper::Kind::kHook)
      return choose(source_.lines_that(registers_hook), Proof::kNothing);
    if (keeper_.kind == Keeper::Kind::kGradient)
      return choose(source_.lines_that(creates_graph), Proof::kNothing);
    if (keeper_.kind == Keeper::Kind::kCache) return find_cache();
    if (keeper_.kind == Keeper::Kind::kNotebook) return;
    if (keeper_.cycle.size() > 1) return find_link(*keeper_.cycle[1]);

    // A library may fill its own list when the user calls `metric.update(x)`.
    const size_t end = keeper_.pile.value_or(0) > 0 ? *keeper_.pile : keeper_.steps.size();
    bool is_direct = true;
    for (size_t at = end; at-- > 0;) {
      const Node& step = *keeper_.steps[at];
      if (step.link == Link::kKey) target_.keys.insert(target_.keys.begin(), step.name);
      if (step.link == Link::kItem) target_.keys.clear();
      if (step.name.empty() || step.link == Link::kKey || step.link == Link::kIndex) continue;
      target_.name = step.name;
      target_.is_attribute = step.link == Link::kAttribute;
      owner_ = target_.is_attribute && at > 0 ? keeper_.steps[at - 1]->type : "";
      keeper_.feeds_backward |= is_direct && keeper_.has_graphs && is_in_backward_call(step.name);
      if (find_stores(step, is_direct)) return add_carried(step);
      target_.keys.clear();
      is_direct = false;
    }
  }

 private:
  bool is_in_backward_call(std::string_view name) const {
    return !source_
                .lines_that([&](std::string_view line) {
                  return calls_backward(line) && mentions(line, name);
                })
                .empty();
  }

  // From the plainest way to store to the least plain. Returns whether any line matched.
  bool find_stores(const Node& step, bool is_direct) {
    Sites lines = stores(step, Store::kAdds);
    const Sites aliased = stores_by_alias(step);
    lines.insert(lines.end(), aliased.begin(), aliased.end());
    Proof proof = is_direct && aliased.empty() ? Proof::kATie : Proof::kOutOfReach;
    if (lines.empty() && is_direct) {
      lines = stores(step, keeper_.pile ? Store::kCollects : Store::kAssigns);
      // A graph that piles up needs a value that is made from the one before.
      if (keeper_.has_graphs) proof = Proof::kOutOfReach;
    }
    if (lines.empty() && is_direct && keeper_.pile) {
      lines = stores(step, Store::kHandsOver);
      std::erase_if(lines, [&](const Site* line) { return !is_tied(line); });
      proof = Proof::kOutOfReach;
    }
    choose(lines, proof);
    return !lines.empty();
  }

  // Another module may reach a global as an attribute.
  Sites stores(const Node& step, Store how) const {
    const bool is_shared = step.link == Link::kGlobal && step.scope != "__main__";
    Sites lines = source_.lines_that([&](std::string_view line) {
      return store_in(line, target_) == how ||
             (is_shared && store_in(line, {target_.name, true, target_.keys}) == how);
    });
    std::erase_if(lines, [&](const Site* line) { return means_another(line, step); });
    return lines;
  }

  // `bucket = stats[split]`, and then `bucket.append(x)` in the same function.
  Sites stores_by_alias(const Node& step) const {
    Sites lines;
    for (const Site* naming : stores(step, Store::kAliases)) {
      for (const std::string_view name : names_assigned(code_of(naming->source))) {
        const Target alias{std::string(name)};
        for (const Site* line : source_.lines_that([&](std::string_view text) {
               return store_in(text, alias) == Store::kAdds || text.starts_with(alias.name + '(');
             })) {
          if (line->file == naming->file && source_.scope_of(line) == source_.scope_of(naming))
            lines.push_back(line);
        }
      }
    }
    return lines;
  }

  // The line's function has a variable of its own by that name, and it is not the keeper.
  bool means_another(const Site* line, const Node& step) const {
    const auto scope = source_.scope_of(line);
    if (target_.is_attribute || !scope || step.link == Link::kClosure) return false;
    if (step.link == Link::kLocal && scope->function.empty()) return true;
    if (scope->function.empty() || (step.link == Link::kLocal && scope->function == step.scope))
      return false;
    const auto has_line = [&](const UserSource::Matches& matches) {
      return std::ranges::any_of(source_.lines_that(matches), [&](const Site* other) {
        return source_.scope_of(other) == scope;
      });
    };
    const auto binds = [&](std::string_view text) { return rebinds(text, target_.name); };
    const auto shares = [&](std::string_view text) {
      return starts_with_any(text, {"global ", "nonlocal "}) && mentions(text, target_.name);
    };
    return step.link != Link::kDefault && has_line(binds) && !has_line(shares);
  }

  // `h, c = cell(x, (h, c))` keeps one graph under two names.
  void add_carried(const Node& step) {
    if (keeper_.site == nullptr || !keeper_.has_graphs || &step != keeper_.steps.back()) return;
    const std::string_view line = code_of(keeper_.site->source);
    for (const std::string_view name : names_assigned(line)) {
      const bool is_tensor = std::ranges::any_of(keeper_.census->nodes, [&](const Node& other) {
        return other.parent == step.parent && other.name == name && other.sort == step.sort;
      });
      const std::string path =
          keeper_.path.substr(0, keeper_.path.size() - step.name.size()) + std::string(name);
      if (name != step.name && is_tensor && mentions(line.substr(line.find('=')), name) &&
          std::ranges::count(keeper_.others, path) == 0) {
        keeper_.others.push_back(path);
      }
    }
  }

  void find_link(const Node& link) {
    if (link.link == Link::kAttribute) {
      target_ = {link.name, true};
      choose(
          source_.lines_that([&](auto line) { return store_in(line, target_) >= Store::kAssigns; }),
          Proof::kNothing);
    } else if (link.link == Link::kKey) {
      choose(source_.lines_that([&](std::string_view line) {
        return contains_any(line, {'"' + link.name + "\"] = ", '\'' + link.name + "'] = "});
      }),
             Proof::kNothing);
    }
  }

  // The decorator is a few lines above the function, unless one line names both.
  void find_cache() {
    constexpr uint32_t kMostDecorators = 3;
    if (keeper_.steps.size() < 2) return;
    const std::string& name = keeper_.steps.end()[-2]->name;
    const Sites heads = source_.lines_that(
        [&](std::string_view line) { return name_defined(line, "def") == name; });
    Sites caches = source_.lines_that(makes_cache);
    std::erase_if(caches, [&](const Site* cache) {
      if (!cache->source.starts_with('@')) return !mentions(code_of(cache->source), name);
      return std::ranges::none_of(heads, [&](const Site* head) {
        return head->file == cache->file && head->line - cache->line <= kMostDecorators;
      });
    });
    choose(caches, Proof::kNothing);
  }

  // It is on the stack that allocated, or names what a line of that stack assigned in its function.
  bool is_tied(const Site* line) const {
    return std::ranges::any_of(stack_, [&](const Site* caller) {
      const auto is_named = [&](std::string_view name) {
        return name != target_.name && mentions(code_of(line->source), name);
      };
      return caller == line ||
             (caller->file == line->file && source_.scope_of(caller) == source_.scope_of(line) &&
              std::ranges::any_of(names_assigned(caller->source), is_named));
    });
  }

  // `self.values` in a method of another class. That may be a base class.
  bool is_foreign(const Site* line) const {
    const auto scope = source_.scope_of(line);
    return scope && !scope->owner.empty() && !owner_.empty() && scope->owner != owner_ &&
           contains(line->source, "self." + target_.name);
  }

  uint32_t distance_of(const Site* line) const {
    uint32_t least = UINT32_MAX;
    for (const Site* caller : stack_) {
      const auto [first, last] = std::minmax(caller->line, line->line);
      if (caller->file == line->file) least = std::min(least, last - first);
    }
    return least;
  }

  void choose(Sites lines, Proof proof) {
    std::ranges::stable_sort(lines, {}, [&](const Site* line) {
      return std::tuple(is_foreign(line), !is_tied(line), distance_of(line));
    });
    if (lines.empty() || (lines.size() > kMostRivals + 1 && !is_tied(lines.front()))) return;
    keeper_.site = lines.front();
    keeper_.is_site_certain =
        lines.size() == 1 &&
        (proof == Proof::kNothing || (proof == Proof::kATie && is_tied(lines.front())));
    keeper_.rivals.assign(lines.begin() + 1,
                          lines.begin() + std::min(lines.size(), kMostRivals + 1));
  }

  UserSource source_;
  Keeper& keeper_;
  Sites stack_;
  Target target_;
  std::string owner_;  // The class whose attribute the target is.
};

}  // namespace

void add_storing_line(const Process& process, Code& code, uint32_t stack, Keeper& keeper) {
  Search(process, code, stack != 0 ? stack : keeper.stack, keeper).find();
}

}  // namespace vramtrace
