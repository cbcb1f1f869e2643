// A tensor that is replaced by a larger one again and again, as by torch.cat. None of its blocks
// lasts, so the evidence is its stack's history.
#pragma once

#include <optional>

#include "analyzer/analyses/trends.h"

namespace vramtrace {

// `newest` has the stack's last blocks, or is null when they are long gone.
std::optional<Trend> rebuilt_trend(const Process& process, const ledger::StackTotals& totals,
                                   const Survivors* newest);

}  // namespace vramtrace
