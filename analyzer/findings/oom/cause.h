// Why a request could not fit.
#pragma once

#include <optional>
#include <string>

#include "analyzer/analyses/analysis.h"

namespace vramtrace {

struct OomCause {
  std::string name;  // The `cause` of the JSON.
  std::string reason;
  std::string fix;
  Sites sites;                   // The lines that the reason names.
  std::optional<Keeper> keeper;  // Of the leak that it names.
};

OomCause classify_cause(const Analysis& analysis, const Oom& oom);

}  // namespace vramtrace
