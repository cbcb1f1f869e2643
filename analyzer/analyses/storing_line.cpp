// Storing a tensor makes no call that the recorder sees, so the line is searched for by the
// keeper's name. That is advice only: no verdict turns on it.
#include <algorithm>
#include <functional>
#include <map>
#include <ranges>
#include <span>

#include "analyzer/analyses/keepers.h"
#include "analyzer/base/strings.h"
#include "analyzer/blame/stores.h"
#include "analyzer/frameworks/statements.h"

namespace vramtrace {

namespace {

using Kind = Keeper::Kind;
using Link = Census::Link;
using Matches = std::function<bool(std::string_view)>;

// With more lines than this to choose from, and nothing to go by, none is named.
constexpr size_t kMostRivals = 3;

class Search {
 public:
  Search(const Process& process, Code& code, uint32_t stack, Keeper& keeper)
      : process_(process), code_(code), keeper_(keeper), stack_(process.stacks.sites(stack)) {
    std::erase_if(stack_, [](const Site* site) { return !is_users(site); });
    for (const Activity& activity : process.activities) {
      for (const Site* site : process.stacks.sites(activity.stack)) {
        if (is_users(site)) known_.try_emplace({site->file, site->line}, site);
      }
    }
    for (const auto& [place, site] : known_) files_.insert(site->file);
    for (const Census::Node* step : keeper.steps) {
      const Site* top = step->file.empty() ? nullptr : line_of(step->file, 0);
      if (is_users(top)) files_.insert(top->file);
    }
  }

  void find() {
    const Keeper::Steps& steps = keeper_.steps;
    if (keeper_.kind == Kind::kHook) return choose(lines_that(registers_hook), true);
    if (keeper_.kind == Kind::kGradient) return choose(lines_that(creates_graph), true);
    if (keeper_.kind == Kind::kCache) return find_cache();
    if (keeper_.kind == Kind::kException || keeper_.kind == Kind::kNotebook) return;
    if (keeper_.cycle.size() > 1) return find_link(*keeper_.cycle[1]);

    // A library may fill its own list when the user calls `metric.update(x)`.
    const size_t end = keeper_.pile.value_or(0) > 0 ? *keeper_.pile : steps.size();
    Target target;
    bool is_direct = true;
    for (const Census::Node* step : std::views::reverse(std::span(steps).first(end))) {
      if (step->link == Link::kKey) target.keys.insert(target.keys.begin(), step->name);
      if (step->link == Link::kItem) target.keys.clear();
      if (step->name.empty() || step->link == Link::kKey || step->link == Link::kIndex) continue;
      target.name = step->name;
      target.is_attribute = step->link == Link::kAttribute;
      Sites lines = stores(*step, target, Store::kAdds);
      if (lines.empty() && is_direct && !keeper_.pile)
        lines = stores(*step, target, Store::kAssigns);
      if (!lines.empty()) return choose(lines, false, is_direct);
      target.keys.clear();
      is_direct = false;
    }
  }

 private:
  static bool is_users(const Site* site) {
    return site != nullptr && site->is_python && site->owner == Owner::kUser;
  }

  // A line that is on a stack has its function's name.
  const Site* line_of(const std::string& file, uint32_t line) const {
    const Site* bare = code_.python_site(*process_.records, process_.stacks.pytorch(), file, line);
    const auto known = known_.find({bare->file, line});
    return known != known_.end() ? known->second : bare;
  }

  // Of a notebook's cells, the trace has the lines on stacks and those that name a keeper.
  Sites lines_that(const Matches& matches) const {
    const auto is_match = [&](std::string_view line) { return matches(code_of(line)); };
    Sites lines;
    for (const auto& [file, cell] : process_.records->cells) {
      for (const auto& [line, text] : cell.lines) {
        if (is_match(text)) lines.push_back(line_of(file, line));
      }
    }
    for (const std::string& file : files_) {
      if (!file.starts_with('/')) continue;
      for (const uint32_t line : code_.catalog().find_lines(file, is_match))
        lines.push_back(line_of(file, line));
    }
    std::ranges::sort(lines, {}, [](const Site* site) { return std::tie(site->file, site->line); });
    lines.erase(std::ranges::unique(lines).begin(), lines.end());
    return lines;
  }

  // Another module may reach a global as an attribute.
  Sites stores(const Census::Node& step, const Target& target, Store how) const {
    const bool is_shared = step.link == Link::kGlobal && step.scope != "__main__";
    return lines_that([&](std::string_view line) {
      return store_in(line, target) == how ||
             (is_shared && store_in(line, {target.name, true, target.keys}) == how);
    });
  }

  void find_link(const Census::Node& link) {
    if (link.link == Link::kAttribute) {
      const Target target{link.name, true};
      choose(lines_that([&](auto line) { return store_in(line, target) != Store::kNone; }), true);
    } else if (link.link == Link::kKey) {
      choose(lines_that([&](std::string_view line) {
               return contains_any(line, {'"' + link.name + "\"] = ", '\'' + link.name + "'] = "});
             }),
             true);
    }
  }

  // The decorator is a few lines above the function, unless one line names both.
  void find_cache() {
    constexpr uint32_t kMostDecorators = 3;
    if (keeper_.steps.size() < 2) return;
    const std::string& name = keeper_.steps.end()[-2]->name;
    const Sites heads =
        lines_that([&](std::string_view line) { return line.starts_with("def " + name + '('); });
    Sites caches = lines_that(makes_cache);
    std::erase_if(caches, [&](const Site* cache) {
      if (!cache->source.starts_with('@')) return !mentions(code_of(cache->source), name);
      return std::ranges::none_of(heads, [&](const Site* head) {
        return head->file == cache->file && head->line - cache->line <= kMostDecorators;
      });
    });
    choose(caches, true);
  }

  // It is on the stack that allocated, or names what a line of that stack assigned.
  bool is_tied(const Site* line) const {
    return std::ranges::any_of(stack_, [&](const Site* caller) {
      return caller == line || (caller->file == line->file &&
                                std::ranges::any_of(names_assigned(caller->source), [&](auto name) {
                                  return mentions(code_of(line->source), name);
                                }));
    });
  }

  uint32_t distance_of(const Site* line) const {
    uint32_t least = UINT32_MAX;
    for (const Site* caller : stack_) {
      const auto [first, last] = std::minmax(caller->line, line->line);
      if (caller->file == line->file) least = std::min(least, last - first);
    }
    return least;
  }

  // `is_telling`: the statement is so particular that the only one needs no tie.
  void choose(Sites lines, bool is_telling, bool is_direct = true) {
    std::ranges::stable_sort(
        lines, {}, [&](const Site* line) { return std::pair(!is_tied(line), distance_of(line)); });
    if (lines.empty() || (lines.size() > kMostRivals + 1 && !is_tied(lines.front()))) return;
    keeper_.site = lines.front();
    keeper_.is_site_certain =
        lines.size() == 1 && is_direct && (is_telling || is_tied(lines.front()));
    keeper_.rivals.assign(lines.begin() + 1,
                          lines.begin() + std::min(lines.size(), kMostRivals + 1));
  }

  const Process& process_;
  Code& code_;
  Keeper& keeper_;
  Sites stack_;
  std::map<std::pair<std::string, uint32_t>, const Site*> known_;
  std::set<std::string> files_;
};

}  // namespace

void add_storing_line(const Process& process, Code& code, uint32_t stack, Keeper& keeper) {
  Search(process, code, stack, keeper).find();
}

}  // namespace vramtrace
