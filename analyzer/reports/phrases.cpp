#include "analyzer/reports/phrases.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/analyses/roles.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/model/coverage.h"

namespace vramtrace {

std::string role_in_words(size_t role) {
  std::string words = kRoleNames.at(role);
  std::ranges::replace(words, '_', ' ');
  return words;
}

std::string describe_failure(const Job& job, const JobFailure& failure) {
  const char* when = failure.is_before_first_step ? " before its first step" : "";
  const std::string how = failure.signal != 0
                              ? fmt::format("was killed by signal {}", failure.signal)
                              : fmt::format("exited with {}", failure.status);
  if (failure.first == nullptr || job.processes.size() == 1)
    return fmt::format("the job failed: it {}{}", how, when);
  const std::string who = failure.first->label();
  return failure.first->records->exit
             ? fmt::format("the job failed{}: {} was the first, and {}", when, who, how)
             : fmt::format("the job failed{}: {} was {}the first to stop, and the command {}", when,
                           who, failure.is_surely_first ? "" : "probably ", how);
}

std::string headline(const Report& report) {
  const Job& job = report.job;
  const auto problems = static_cast<size_t>(std::ranges::count_if(
      report.groups(), [](const Finding& finding) { return finding.severity != Severity::kNote; }));
  const std::optional<JobFailure> failure = failure_of(job);
  const Coverage coverage = coverage_of(job);
  std::string verdict = "no problems";
  if (problems > 0) {
    verdict = format_count(problems, "problem");
  } else if (!job.used_a_gpu()) {
    verdict = "no use of a GPU was recorded";
  } else if (!coverage.is_whole()) {
    verdict = "nothing found in the part that was recorded,";
  } else if (!coverage.limit.empty()) {
    verdict = fmt::format("nothing found {},", coverage.limit);
  } else if (failure) {
    verdict = "nothing found up to then,";
  }
  return fmt::format("{}{} in {}, {}", failure ? describe_failure(job, *failure) + "; " : "",
                     verdict, format_count(job.processes.size(), "process", "processes"),
                     format_duration(job.duration_ns()));
}

std::string route_of(const Blame& blame) {
  std::string route = blame.via != nullptr ? format_place(blame.via) : "";
  for (const std::string& step : {blame.library == "PyTorch" ? "" : blame.library, blame.api}) {
    if (!step.empty()) route += fmt::format("{}{}", route.empty() ? "" : " > ", step);
  }
  return route;
}

std::string request_sentence(const Finding& finding) {
  const std::string request =
      finding.explanation ? format_request(finding.explanation->request) : "";
  return request.empty() ? "" : fmt::format("The request was for {}.", request);
}

std::vector<HeldRow> rows_worth_showing(const Explanation& explanation) {
  constexpr uint64_t kSmallestPart = 200;
  std::vector<HeldRow> rows = explanation.held;
  uint64_t whole = 0;
  for (const HeldRow& row : rows) whole += row.bytes;
  std::erase_if(rows, [&](const HeldRow& row) { return row.bytes < whole / kSmallestPart; });
  return rows;
}

std::string caveat_of(const Blame& blame) {
  switch (blame.basis) {
    case Blame::Basis::kBackward:
      return "The call was made on autograd's thread, for the backward() of this line.";
    case Blame::Basis::kThreadStart:
      return "The call was made by a thread with none of your code. This line started it.";
    case Blame::Basis::kCollective:
      return "The call was made by NCCL's own thread, to connect for the collective of this line.";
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
