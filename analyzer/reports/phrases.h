// What the terminal and the page both say.
#pragma once

#include <string>

#include "analyzer/analyses/outcome.h"
#include "analyzer/reports/report.h"

namespace vramtrace {

// "optimizer state"
std::string role_in_words(size_t role);

// "the job failed: it exited with 1 before its first step"
std::string describe_failure(const Job& job, const JobFailure& failure);

// "2 problems in 4 processes, 61 s"
std::string headline(const Report& report);
// "torch/serialization.py:707 > cudaSetDevice"; empty when the line made the call itself.
std::string route_of(const Blame& blame);
// "It was float32[4, 2048] from `to`, in lm_head (Linear).", for a finding that has a request.
std::string request_sentence(const Finding& finding);
// Without the scraps, which only the JSON has.
std::vector<HeldRow> rows_worth_showing(const Explanation& explanation);
// A sentence on how the line was found; empty when that is plain.
std::string caveat_of(const Blame& blame);

}  // namespace vramtrace
