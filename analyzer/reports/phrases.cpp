#include "analyzer/reports/phrases.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/model/wording.h"

namespace vramtrace {

std::string headline(const Report& report) {
  const Job& job = report.job;
  const auto problems =
      static_cast<size_t>(std::ranges::count_if(report.stories(), [](const Finding& finding) {
        return finding.severity != Severity::kNote;
      }));
  const bool saw_all = std::ranges::none_of(
      job.processes, [](auto& one) { return one->damaged || one->records->recording_stopped; });
  std::string verdict = format_count(problems, "problem");
  if (problems == 0) {
    verdict = !job.used_a_gpu() ? "no use of a GPU was recorded"
              : saw_all         ? "no problems"
                                : "nothing found in the part that was recorded,";
  }
  return fmt::format("{} in {}, {}", verdict,
                     format_count(job.processes.size(), "process", "processes"),
                     format_duration(job.duration_ns()));
}

std::string route_of(const Blame& blame) {
  std::string route = blame.via != nullptr ? format_place(blame.via) : "";
  for (const std::string& step : {blame.library == "PyTorch" ? "" : blame.library, blame.api}) {
    if (!step.empty()) route += fmt::format("{}{}", route.empty() ? "" : " > ", step);
  }
  return route;
}

std::string caveat_of(const Blame& blame) {
  switch (blame.basis) {
    case Blame::Basis::kBackward:
      return "The call was made on autograd's thread, for the backward() of this line.";
    case Blame::Basis::kThreadStart:
      return "The call was made by a thread with none of your code. This line started it.";
    case Blame::Basis::kLibraryLine:
      return "None of your code is on this stack. Say which code is yours with --user-code.";
    case Blame::Basis::kOwnLine:
      return blame.site->line == 0 && !blame.site->is_python ? "Build with -g to see the line."
                                                             : "";
    default:
      return "";
  }
}

}  // namespace vramtrace
