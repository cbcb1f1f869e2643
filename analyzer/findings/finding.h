// A finding is a function from the analyses to values; reports only render them.
//
// To add a kind: write its function in a file of its own, and give it a row in detectors.cpp.
#pragma once

#include <fmt/core.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analyzer/analyses/analysis.h"
#include "analyzer/base/groups.h"
#include "analyzer/base/numbers.h"
#include "analyzer/findings/oom/explanation.h"

namespace vramtrace {

enum class Severity { kError, kWarning, kNote };  // Worst first.

const char* name_of(Severity severity);

struct Finding {
  // Takes the site, its stack and what led to it from one process that has the fault.
  void blame_stack(const Process& process, uint32_t stack_id);
  // With one of its GPUs. Pinned host memory has none.
  void add_process(const Process& process, uint16_t device = ledger::kHost);
  // Ignores null, the finding's own site and repeats.
  void add_other_site(const Site* site);
  void add_other_sites(std::string label, const Sites& sites);
  void add_figure(const char* name, auto value) { figures[name] = static_cast<double>(value); }
  // " on GPUs 0-3", or nothing for pinned host memory.
  std::string where() const;
  template <typename... Values>
  void say(fmt::format_string<Values...> sentence, Values&&... values) {
    details.push_back(fmt::format(sentence, std::forward<Values>(values)...));
  }

  std::string kind;
  Severity severity = Severity::kNote;
  std::set<uint32_t> gpus;                // By index.
  std::vector<const Process*> processes;  // In the job's order.
  uint64_t bytes = 0;                     // Over all of them.
  std::vector<const GpuUse*> contexts;    // Those that should not be there.

  Blame blame;
  std::optional<Keeper> keeper;
  Sites stack;
  Sites imports;
  std::string scope;        // The innermost, for a context or a failure.
  std::string site_remark;  // Follows the site, in brackets.
  Sites other_sites;
  std::string other_sites_label = "Also";

  std::string summary;               // One line.
  std::vector<std::string> details;  // Sentences of evidence.
  std::vector<std::string> sequel;   // In a group, what its other findings say: see grouping.h.
  std::string fix;
  std::optional<Explanation> explanation;  // Of an `oom`.
  std::string cause;                       // For the kinds that have one.
  std::map<std::string, double> figures;   // The numbers in those sentences, for scripts.
};

using Findings = std::vector<Finding>;

Finding finding_at(const Process& process, uint32_t stack, uint16_t device, Severity severity);

// Of the findings at one line with one cause, the worst speaks for all that are as bad.
Findings merge_by_line(Findings findings);
// One finding for each group of the items that share a key.
template <typename Item>
Findings describe_groups(const Analysis& analysis, std::vector<Item> items, const auto& key_of,
                         Finding (*describe)(const Analysis&, const std::vector<Item>&)) {
  Findings findings;
  for (const auto& shared : group_by(std::move(items), key_of))
    findings.push_back(describe(analysis, shared));
  return findings;
}
// For kinds that judge each process alone. Merges by line, and ends each summary with its GPUs.
Findings find_in_each_process(const Analysis& analysis,
                              Findings (*find)(const Analysis&, const Process&));
// By severity, then bytes.
void sort_worst_first(Findings& findings);

std::vector<std::string> finding_kinds();
// Of every kind, worst first.
Findings find_all(const Job& job, const FindOptions& options = {});

}  // namespace vramtrace
