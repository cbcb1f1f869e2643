#include "analyzer/blame/own_packages.h"

#include "analyzer/base/strings.h"
#include "analyzer/frameworks/ownership.h"

namespace vramtrace {

namespace {

// Its main() may be a decorator's, so the frame under the script's does not tell. Its import does.
std::string package_of_script(const std::string& file, uint32_t line, symbols::Catalog& catalog) {
  constexpr std::string_view kFrom = "from ";
  if (!contains(file, "/bin/") || !is_console_script(file, catalog.source_line(file, line)))
    return {};
  const auto imports = catalog.find_lines(file, [&](std::string_view text) {
    return text.starts_with(kFrom) && contains(text, " import ");
  });
  if (imports.size() != 1) return {};
  const std::string module = catalog.source_line(file, imports.front()).substr(kFrom.size());
  return module.substr(0, module.find_first_of(". "));
}

}  // namespace

Packages own_packages_of(const trace::Records& records, symbols::Catalog& catalog) {
  const bool was_spawned = std::ranges::any_of(records.identity->command, [](auto& word) {
    return word.starts_with("from multiprocessing.spawn ");
  });
  Packages packages;
  for (const auto& [id, frame] : records.frames) {
    if (!frame.is_python()) continue;
    const std::string& file = records.strings[frame.file];
    const trace::Frame& caller = records.frames[frame.caller];
    const auto is_called_by = [&](std::string_view path, std::string_view function) {
      return records.strings[caller.function] == function &&
             contains(records.strings[caller.file], path);
    };
    if (frame.caller == 0) packages.insert(package_of_script(file, frame.line, catalog));
    if (is_called_by("runpy", "_run_code") ||
        (was_spawned && (is_called_by("/multiprocessing/process.py", "run") ||
                         is_called_by("/torch/multiprocessing/spawn.py", "_wrap")))) {
      packages.emplace(package_of(file));
    }
  }
  std::erase_if(packages, [](auto& package) { return package.empty() || is_launcher(package); });
  return packages;
}

}  // namespace vramtrace
