// What to say about the call that opened a context which the job did not want.
#pragma once

#include <string>
#include <vector>

#include "analyzer/analyses/placement.h"
#include "analyzer/findings/finding.h"

namespace vramtrace {

const Site* opener_of(const Placement& placement);

// "343 MiB", "3 x 343 MiB", "about 1.1 GiB in 3 contexts"
std::string describe_cost(const std::vector<trace::Context>& contexts);

// Fixing the first call only promotes the second, so one run must name them all.
void add_later_uses(const Placement& placement, Finding& finding);

// Sentences: how the thread came to be on that GPU, and a `torch.cuda.device(n)` that selects
// nothing.
std::vector<std::string> explain_context(const Job& job, const Process& process,
                                         const trace::Context& context);

// A fix that fits the call. `wanted` is the ordinal of the GPU on which the process works.
std::string fix_for_context(const Job& job, const Process& process, const trace::Context& context,
                            uint16_t wanted);

}  // namespace vramtrace
