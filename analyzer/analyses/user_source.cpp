#include "analyzer/analyses/user_source.h"

#include <algorithm>
#include <tuple>

#include "analyzer/blame/stores.h"

namespace vramtrace {

UserSource::UserSource(const Process& process, Code& code) : process_(process), code_(code) {
  for (const Activity& activity : process.activities) {
    for (const Site* site : process.stacks.sites(activity.stack)) {
      if (!is_users(site)) continue;
      on_stacks_.try_emplace({site->file, site->line}, site);
      files_.insert(site->file);
    }
  }
}

bool UserSource::is_users(const Site* site) {
  return site != nullptr && site->is_python && site->owner == Owner::kUser;
}

void UserSource::add_file(const std::string& file) {
  if (const Site* top = file.empty() ? nullptr : line_of(file, 0); is_users(top))
    files_.insert(top->file);
}

// Of a notebook's cells, the trace has the lines on stacks and those that name a keeper.
Sites UserSource::lines_that(const Matches& matches) const {
  const auto is_match = [&](std::string_view line) { return matches(code_of(line)); };
  Sites lines;
  for (const auto& [file, cell] : process_.records->cells) {
    for (const auto& [line, text] : cell.lines) {
      if (is_match(text)) lines.push_back(line_of(file, line));
    }
  }
  for (const std::string& file : files_) {
    if (!file.starts_with('/')) continue;
    for (const uint32_t line : code_.catalog().find_lines(file, is_match))
      lines.push_back(line_of(file, line));
  }
  std::ranges::sort(lines, {}, [](const Site* site) { return std::tie(site->file, site->line); });
  lines.erase(std::ranges::unique(lines).begin(), lines.end());
  return lines;
}

std::optional<UserSource::Scope> UserSource::scope_of(const Site* line) const {
  return line->is_in_cell ? std::nullopt : scope_at(line->file, line->line);
}

std::optional<UserSource::Scope> UserSource::scope_at(const std::string& file,
                                                      uint32_t line) const {
  symbols::Catalog& catalog = code_.catalog();
  const std::optional<uint32_t> header = catalog.header_of(file, line);
  if (!header) return std::nullopt;
  Scope scope{file, *header, std::string(name_defined(catalog.source_line(file, *header), "def"))};
  if (!scope.function.empty()) {
    const uint32_t above = catalog.header_of(file, *header).value_or(0);
    scope.owner = name_defined(catalog.source_line(file, above), "class");
  }
  return scope;
}

const Site* UserSource::line_of(const std::string& file, uint32_t line) const {
  const auto site_in = [&](const std::string& function) {
    return code_.python_site(*process_.records, process_.stacks.installation(), file, line,
                             function);
  };
  const Site* bare = site_in("");
  if (const auto known = on_stacks_.find({bare->file, line}); known != on_stacks_.end())
    return known->second;
  const std::optional<Scope> scope = scope_of(bare);
  return scope ? site_in(scope->function) : bare;
}

}  // namespace vramtrace
