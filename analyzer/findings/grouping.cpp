#include "analyzer/findings/grouping.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "analyzer/base/groups.h"
#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/findings/growth/keeper_words.h"

namespace vramtrace {

namespace {

constexpr size_t kMostPartsTold = 4;
constexpr size_t kMostNotesOfAKind = 3;

bool share_any(const auto& some, const auto& others) {
  return std::ranges::find_first_of(some, others) != some.end();
}

bool is_in_same_memory(const Finding& one, const Finding& other) {
  return (one.gpus.empty() ? other.gpus.empty() : share_any(one.gpus, other.gpus)) &&
         share_any(one.processes, other.processes);
}

// Whether it says what filled the memory, so that its fix is the one to try.
bool is_root_of(const Finding& failure, const Finding& finding) {
  if (finding.severity == Severity::kNote && failure.cause != "growth") return false;
  if (finding.kind == "idle-cache")
    return is_any(failure.cause, {"fragmentation", "held-by-cache"});
  Sites lines = finding.other_sites;
  lines.push_back(finding.blame.site);
  Sites takers = failure.other_sites;
  takers.push_back(failure.blame.site);
  return finding.kind == "growth" && !is_any(failure.cause, {"too-large", "fragmentation"}) &&
         share_any(lines, takers);
}

bool is_part_of(const Finding& failure, const Finding& finding) {
  // Threads and ranks that share a cause run out at whichever line each has reached.
  if (finding.kind == "oom") {
    return finding.cause == failure.cause && finding.cause != "too-large" &&
           (is_in_same_memory(failure, finding) ||
            share_any(failure.other_sites, finding.other_sites));
  }
  return is_in_same_memory(failure, finding) &&
         (finding.kind == "imbalance" || finding.cause == "retries" ||
          is_root_of(failure, finding));
}

// What a model leaks is kept by its caller, and there is nothing to change in the layer.
const Site* caller_of(const Finding& root) {
  const bool is_models = root.kind == "growth" && root.blame.model_call != nullptr;
  return is_models ? root.blame.model_call : root.blame.site;
}

std::string sentence_for(const Finding& failure, const Finding& part) {
  std::string place = format_place(part.blame.site);
  if (caller_of(part) != part.blame.site) {
    place += ", called from " + format_place(caller_of(part));
  } else if (part.blame.site == failure.blame.site && part.kind != "growth") {
    return part.summary + '.';
  }
  return fmt::format("{}: {}.", place, part.summary);
}

// Curing one of several leaks only puts the failure off.
std::string fix_of_roots(std::vector<const Finding*> roots) {
  std::string fix;
  for (const auto& alike : group_by(std::move(roots), [](auto* root) { return root->fix; })) {
    std::vector<std::string> places;
    places.reserve(alike.size());
    for (const Finding* root : alike) {
      const std::string text =
          root->keeper ? storing_place(*root->keeper) : format_place(caller_of(*root));
      if (!text.empty() && std::ranges::count(places, text) == 0) places.push_back(text);
    }
    fix += places.empty() ? (fix.empty() ? "" : ". Also, ")
                          : (fix.empty() ? "at " : ". At ") + join(places, " and ") + ", ";
    fix += alike.front()->fix;
  }
  return fix;
}

Finding tell(const Finding& failure, const std::vector<const Finding*>& parts) {
  Finding group = failure;
  std::vector<const Finding*> roots;
  std::ranges::copy_if(parts, std::back_inserter(roots),
                       [&](auto* part) { return is_root_of(failure, *part); });
  const bool has_leak = std::ranges::count(roots, "growth", &Finding::kind) > 0;
  size_t count = 0;
  for (const Finding* part : parts) {
    group.severity = std::min(group.severity, part->severity);
    if (part->cause == "retries" && part->severity == Severity::kNote) continue;
    if (part->kind == "imbalance" && has_leak) continue;  // It would fill a second GPU too.
    // A leak is never left out, since it has a line of its own to change.
    if (!is_root_of(failure, *part) && ++count > kMostPartsTold) continue;
    std::string& told = group.sequel.emplace_back(sentence_for(failure, *part));
    if (part->kind != "imbalance") continue;
    for (const std::string& detail : part->details) told += ' ' + detail;
  }
  if (count > kMostPartsTold) {
    group.sequel.push_back(fmt::format("--json has {} more.", count - kMostPartsTold));
  }
  const auto spare = std::ranges::find(parts, "imbalance", &Finding::kind);
  roots.resize(std::min(roots.size(), kMostPartsTold));
  std::vector<Advice> remedies =
      failure.explanation ? failure.explanation->remedies : std::vector<Advice>();
  if (has_leak && !remedies.empty() &&
      (remedies.front().name == "free-stale" || failure.cause == "growth")) {
    remedies.front().text = fix_of_roots(std::move(roots));
    group.fix = format_remedies(remedies);
  } else if (!roots.empty()) {
    group.fix += ". Also, " + fix_of_roots(std::move(roots));
  } else if (spare != parts.end()) {
    group.fix += "; or " + (*spare)->fix;
  }
  return group;
}

}  // namespace

std::vector<std::optional<size_t>> leads_of(const Findings& findings) {
  std::vector<std::optional<size_t>> leads(findings.size());
  for (size_t lead = 0; lead < findings.size(); ++lead) {
    const Finding& failure = findings[lead];
    if (failure.kind != "oom" || failure.severity == Severity::kNote || leads[lead]) continue;
    for (size_t at = 0; at < findings.size(); ++at) {
      const bool is_free = !leads[at] && (findings[at].kind != "oom" || at > lead);
      if (is_free && is_part_of(failure, findings[at])) leads[at] = lead;
    }
  }
  return leads;
}

Findings groups_of(const Findings& findings) {
  const std::vector<std::optional<size_t>> leads = leads_of(findings);
  std::vector<std::vector<const Finding*>> parts(findings.size());
  for (size_t at = 0; at < findings.size(); ++at) {
    if (leads[at]) parts[*leads[at]].push_back(&findings[at]);
  }
  Findings groups;
  for (size_t at = 0; at < findings.size(); ++at) {
    if (!leads[at]) groups.push_back(tell(findings[at], parts[at]));
  }
  sort_worst_first(groups);
  std::map<std::string, size_t> notes;
  Findings shown;
  for (const Finding& group : groups) {
    if (group.severity != Severity::kNote || ++notes[group.kind] <= kMostNotesOfAKind)
      shown.push_back(group);
  }
  for (Finding& last : std::views::reverse(shown)) {
    const size_t hidden = less_or_zero(std::exchange(notes[last.kind], 0), kMostNotesOfAKind);
    if (hidden > 0)
      last.sequel.push_back(
          fmt::format("--json has {} of this kind.", format_count(hidden, "more note")));
  }
  return shown;
}

}  // namespace vramtrace
