// Why a request could not fit.
#pragma once

#include <optional>
#include <string>

#include "analyzer/analyses/analysis.h"
#include "analyzer/analyses/fitting/shortfall.h"
#include "analyzer/findings/oom/explanation.h"
#include "analyzer/model/job.h"

namespace vramtrace {

struct OomCause {
  std::string name;  // The `cause` of the JSON.
  std::string reason;
  std::string fix;               // For when there is no remedy.
  Sites sites;                   // The lines that the reason names.
  std::optional<Keeper> keeper;  // Of the leak that it names.
  std::vector<Advice> remedies;
};

OomCause classify_cause(const Analysis& analysis, const Shortfall& shortfall);

}  // namespace vramtrace
