#include "analyzer/blame/source_search.h"

#include <set>

namespace vramtrace {

const Site* find_statement(Code& code, const Sites& stack,
                           const std::function<bool(std::string_view)>& matches) {
  std::set<std::string_view> searched;
  for (const Site* site : stack) {
    if (!site->is_python || site->owner != Owner::kUser || !searched.insert(site->file).second) {
      continue;
    }
    const auto lines = code.catalog().find_lines(
        site->file, [&](std::string_view line) { return matches(line.substr(0, line.find('#'))); });
    if (!lines.empty()) return code.site_near(*site, lines.back());
  }
  return nullptr;
}

}  // namespace vramtrace
