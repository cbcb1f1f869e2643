#include <fmt/core.h>

#include <algorithm>

#include "analyzer/analyses/roles.h"
#include "analyzer/base/groups.h"
#include "analyzer/base/words.h"
#include "analyzer/reports/diff.h"
#include "analyzer/reports/phrases.h"
#include "analyzer/reports/terminal/layout.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxPairs = 4;
constexpr size_t kMaxChangedLines = 8;

using Bytes = std::optional<uint64_t>;

std::string format_change(uint64_t before, uint64_t after) {
  if (before == after) return "equal";
  return fmt::format("{}{}", after > before ? '+' : '-', format_size(distance(before, after)));
}

// Padded first, since a style's codes would count as width.
std::string painted_change(uint64_t before, uint64_t after, size_t width = 0) {
  const Style style = before == after  ? Style::kFaint
                      : after > before ? Style::kWarning
                                       : Style::kGood;
  const std::string change = format_change(before, after);
  return std::string(less_or_zero(width, change.size()), ' ') + paint(style, change);
}

void write_change(Page& page, Bytes before, Bytes after, std::string_view label) {
  page.line("  {:>9}  {:>9}  {}  {}", size_or_unknown(before), size_or_unknown(after),
            before && after ? painted_change(*before, *after, 10) : std::string(10, ' '), label);
}

std::string heading_of(const GpuPair& pair) {
  const Side& either = pair.either();
  std::string text = fmt::format("GPU {}", either.use->gpu.index);
  if (pair.before.use == nullptr || pair.after.use == nullptr) {
    text += pair.after.use != nullptr ? ", used only after" : ", used only before";
  } else if (pair.before.use->gpu.index != pair.after.use->gpu.index) {
    text += fmt::format(", before on GPU {}", pair.before.use->gpu.index);
  }
  return either.process->rank ? fmt::format("{} ({})", text, either.process->label()) : text;
}

void write_changed_lines(Page& page, const GpuPair& pair) {
  std::vector<LinePair> changed = pair.lines;
  std::erase_if(changed,
                [](const LinePair& line) { return line.bytes_before == line.bytes_after; });
  if (!pair.lines.empty())
    page.line("  {}", changed.empty() ? "Every line holds the same." : "By line:");
  page.some_of(changed, kMaxChangedLines, "  ", [&](const LinePair& line) {
    const bool shows_library = line.library_line != nullptr &&
                               std::ranges::count(pair.lines, line.site(), &LinePair::site) > 1;
    write_change(page, line.bytes_before, line.bytes_after,
                 place_and_source(shows_library ? line.library_line : line.site()));
  });
}

void write_pair(Page& page, const GpuPair& pair) {
  const Account& before = pair.before.peak();
  const Account& after = pair.after.peak();
  page.line("\n{}", paint(Style::kBold, "Peak on " + heading_of(pair)));
  page.line("  {:>9}  {:>9}  {:>10}", "before", "after", "change");
  write_change(page, pair.before.highest_bytes(), pair.after.highest_bytes(), "total");
  if (pair.before.highest_bytes() != before.total_bytes() ||
      pair.after.highest_bytes() != after.total_bytes()) {
    write_change(page, before.total_bytes(), after.total_bytes(),
                 "when the most was live, of which:");
  }
  write_change(page, before.tensor_bytes, after.tensor_bytes, "tensors");
  const auto roles_of = [](const Side& side) {
    return side.use != nullptr ? split_by_role(*side.process, side.peak()) : RoleBytes();
  };
  const RoleBytes roles_before = roles_of(pair.before);
  const RoleBytes roles_after = roles_of(pair.after);
  for (size_t role = 0; role < kRoles; ++role) {
    if (roles_before[role] == roles_after[role]) continue;
    write_change(page, roles_before[role], roles_after[role], "  " + role_in_words(role));
  }
  write_change(page, before.cached_bytes, after.cached_bytes, "cached");
  write_change(page, before.direct_bytes, after.direct_bytes, "direct");
  write_change(page, before.context_bytes, after.context_bytes, "context");
  write_change(page, before.unattributed_bytes, after.unattributed_bytes, "unattributed");
  write_changed_lines(page, pair);
}

// GPUs do not pool their memory, so it is the highest peak that has to fit.
void write_headline(Page& page, const Comparison& comparison) {
  uint64_t before = 0;
  uint64_t after = 0;
  for (const GpuPair& pair : comparison.gpus) {
    before = std::max(before, pair.before.highest_bytes());
    after = std::max(after, pair.after.highest_bytes());
  }
  const size_t count = comparison.gpus.size();
  page.line("vramtrace: {} before, {} after{}: {}{}", format_size(before), format_size(after),
            count > 1 ? fmt::format(", as the highest of {} peaks", count) : "",
            painted_change(before, after), comparison.is_simulated() ? " (simulated GPUs)" : "");
}

// Ranks mostly change alike, and then the first stands for the rest.
void write_pairs(Page& page, const Comparison& comparison) {
  std::vector<const GpuPair*> changed;
  for (const GpuPair& pair : comparison.gpus) {
    if (!pair.is_equal()) changed.push_back(&pair);
  }
  const size_t equal = comparison.gpus.size() - changed.size();
  if (changed.empty()) return page.line("Every part and every line holds the same.");
  std::ranges::stable_sort(changed, std::greater(), [](const GpuPair* pair) {
    return distance(pair->before.highest_bytes(), pair->after.highest_bytes());
  });
  const auto alike = group_by(std::move(changed), [](const GpuPair* pair) {
    const Side& either = pair->either();
    return std::tuple(pair->before.highest_bytes(), pair->after.highest_bytes(),
                      pair->before.peak().live_bytes(), pair->after.peak().live_bytes(),
                      either.process->gpus.size() > 1 ? either.use->gpu.ordinal : -1);
  });
  page.some_of(alike, kMaxPairs, "\n", [&](const std::vector<const GpuPair*>& group) {
    write_pair(page, *group.front());
    std::vector<const Process*> others;
    for (const GpuPair* pair : std::span(group).subspan(1))
      others.push_back(pair->either().process);
    if (!others.empty()) page.line("  The same totals: {}", format_processes(others));
  });
  if (equal > 0)
    page.line("\nEqual in every part and line: {}.", format_count(equal, "other peak"));
  page.line("");
}

}  // namespace

std::string render_diff_text(const Comparison& comparison, const Terminal& terminal) {
  Page page(terminal);
  write_headline(page, comparison);
  write_pairs(page, comparison);
  page.line("{}", comparison.environment.empty()
                      ? "The command, GPUs, versions and settings are the same."
                      : paint(Style::kBold, "GPUs, versions and settings that differ"));
  for (const SettingChange& change : comparison.environment) {
    page.line("  {}: {} -> {}", change.name, change.before.value_or("(none)"),
              change.after.value_or("(none)"));
  }
  for (const std::string& warning : comparison.warnings())
    page.paragraph(warning, "vramtrace: ", "  ");
  return page.take();
}

}  // namespace vramtrace
