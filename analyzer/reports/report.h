// What every report renders.
#pragma once

#include <string>

#include "analyzer/analyses/scopes.h"
#include "analyzer/findings/grouping.h"
#include "analyzer/model/job.h"
#include "analyzer/reports/terminal/terminal.h"

namespace vramtrace {

struct Report {
  // Which account is shown. For the last three it is GpuUse::at.
  enum class Moment { kPeak, kEnd, kTime, kFailure, kScope };

  // Null when the events at that time were lost, or the GPU did not run out.
  const Account* account_of(const GpuUse& use) const {
    if (moment >= Moment::kTime) return use.at ? &*use.at : nullptr;
    return moment == Moment::kPeak ? &use.peak : &use.end;
  }
  // The findings as people are shown them.
  Findings groups() const { return groups_of(findings); }

  const Job& job;
  Findings findings;
  Moment moment = Moment::kPeak;
  size_t suppressed = 0;  // Findings that are left out.
  bool is_by_module = false;
  std::optional<size_t> rows;  // Of an account, in the text.
  std::string scope;           // For kScope.
  ScopeKeepers scope_keepers;
};

std::string render_text(const Report& report, const Terminal& terminal = {});
std::string render_json(const Report& report);
// One file that needs nothing else. It reads the traces again, for the timelines.
std::string render_html(const Report& report);

}  // namespace vramtrace
