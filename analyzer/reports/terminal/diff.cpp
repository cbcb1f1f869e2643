#include <fmt/core.h>

#include <algorithm>

#include "analyzer/analyses/roles.h"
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
    write_change(page, line.bytes_before, line.bytes_after, place_and_source(line.site()));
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

}  // namespace

std::string render_diff_text(const Comparison& comparison, const Terminal& terminal) {
  uint64_t before = 0;
  uint64_t after = 0;
  std::vector<const GpuPair*> pairs;
  for (const GpuPair& pair : comparison.gpus) {
    before += pair.before.highest_bytes();
    after += pair.after.highest_bytes();
    pairs.push_back(&pair);
  }
  std::ranges::stable_sort(pairs, std::greater(), [](const GpuPair* pair) {
    return distance(pair->before.highest_bytes(), pair->after.highest_bytes());
  });
  Page page(terminal);
  page.line("vramtrace: {} before, {} after: {}{}", format_size(before), format_size(after),
            painted_change(before, after), comparison.is_simulated() ? " (simulated GPUs)" : "");
  page.some_of(pairs, kMaxPairs, "\n", [&](const GpuPair* pair) { write_pair(page, *pair); });
  page.line("\n{}", comparison.environment.empty()
                        ? "The GPUs, versions and settings are the same."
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
