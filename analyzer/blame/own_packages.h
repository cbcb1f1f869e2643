// The installed packages that count as the user's, because the user started them.
#pragma once

#include <set>
#include <string>

#include "analyzer/symbols/catalog.h"
#include "analyzer/trace/records.h"

namespace vramtrace {

using Packages = std::set<std::string, std::less<>>;

// By a console script, by `python -m`, or as the target of a spawned process.
Packages own_packages_of(const trace::Records& records, symbols::Catalog& catalog);

}  // namespace vramtrace
