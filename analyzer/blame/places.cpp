#include "analyzer/blame/places.h"

#include <fmt/core.h>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/frameworks/ownership.h"

namespace vramtrace {

namespace {

std::string short_path(const Site& site) {
  const std::string_view file = site.file;
  if (site.line == 0) return std::string(file.empty() ? "(unknown code)" : file_name(file));
  if (site.owner != Owner::kUser && without_install_prefix(file) != file) {
    return std::string(without_install_prefix(file));
  }
  return format_path(site.file);
}

}  // namespace

std::string format_place(const Site* site) {
  if (site == nullptr) return "(no stack)";
  if (site->line == 0) return fmt::format("{} ({})", short_path(*site), site->function);
  return fmt::format("{}:{}", short_path(*site), site->line);
}

std::string format_place_and_function(const Site* site) {
  if (site == nullptr || site->line == 0 || is_any(site->function, {"", "<module>"})) {
    return format_place(site);
  }
  return fmt::format("{} in {}", format_place(site), site->function);
}

}  // namespace vramtrace
