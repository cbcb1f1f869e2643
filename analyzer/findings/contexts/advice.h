// What to say about the call that opened a context which the job did not want.
#pragma once

#include <string>
#include <vector>

#include "analyzer/analyses/placement.h"
#include "analyzer/findings/finding.h"

namespace vramtrace {

inline const Site* opener_of(const Placement* placement) {
  return placement->process->stacks.site(placement->context().stack);
}

// A finding at the first context, with the cost and the later uses of all. `title` begins its
// summary.
Finding finding_of_contexts(const Job& job, const std::vector<const Placement*>& placements,
                            const Placement& first, const char* title);

// Says how the thread came to be on that GPU, and names a `torch.cuda.device(n)` that selects
// nothing.
void explain_context(const Job& job, const Placement& placement, Finding& finding);

// A fix that fits the call. `wanted` is the ordinal of the GPU on which the process works.
std::string fix_for_context(const Job& job, const Process& process, const trace::Context& context,
                            uint16_t wanted);

}  // namespace vramtrace
