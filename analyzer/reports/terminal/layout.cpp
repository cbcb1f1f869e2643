#include "analyzer/reports/terminal/layout.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"

namespace vramtrace {

namespace {

constexpr char kEscape = '\x1b';
constexpr char kCutFrom = '\x02';
constexpr char kCutTo = '\x03';
constexpr std::string_view kPlainStyle = "\x1b[0m";
constexpr std::string_view kEllipsis = "...";

constexpr size_t kProseColumns = 100;  // Also the most, since longer lines read badly.
constexpr size_t kLeastSource = 20;    // Less than this of a line of source says nothing.
constexpr size_t kMostPadding = 24;    // One long cell does not push all its neighbours aside.

// A change of style counts as one.
Character first_glyph(std::string_view text) {
  if (text.front() != kEscape) return first_character(text);
  return {.bytes = std::min(text.find('m'), text.size() - 1) + 1};
}

size_t bytes_within(std::string_view text, size_t columns) {
  size_t at = 0;
  while (at < text.size()) {
    const Character glyph = first_glyph(text.substr(at));
    if (glyph.columns > columns) break;
    columns -= glyph.columns;
    at += glyph.bytes;
  }
  return at;
}

std::string cut_to(std::string_view text, size_t columns) {
  if (columns_of(text) <= columns) return std::string(text);
  const std::string_view dots = kEllipsis.substr(0, columns);
  const std::string_view kept = text.substr(0, bytes_within(text, columns - dots.size()));
  return fmt::format("{}{}{}", kept, kept.find(kEscape) != kept.npos ? kPlainStyle : "", dots);
}

std::string_view without_end_spaces(std::string_view text) {
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

std::string_view without_start_spaces(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(' '), text.size()));
}

}  // namespace

std::string paint(Style style, std::string_view text) {
  static constexpr std::array kCodes = {"1", "2", "36", "1;31", "1;33", "1;34", "1;32"};
  if (text.empty()) return {};
  return fmt::format("\x1b[{}m{}{}", kCodes.at(static_cast<size_t>(style)), text, kPlainStyle);
}

std::string paint(Severity severity) {
  static constexpr std::array kStyles = {Style::kError, Style::kWarning, Style::kNote};
  return paint(kStyles.at(static_cast<size_t>(severity)), name_of(severity));
}

std::string cuttable(std::string_view text) {
  return text.empty() ? "" : fmt::format("{}{}{}", kCutFrom, text, kCutTo);
}

std::string painted_place(const Site* site) { return paint(Style::kPlace, format_place(site)); }

std::string cuttable_source(const Site* site) {
  return site != nullptr ? cuttable(site->quote()) : "";
}

std::string place_and_source(const Site* site) {
  const std::string source = cuttable_source(site);
  return fmt::format("{}{}{}", painted_place(site), source.empty() ? "" : "  ", source);
}

std::string gauge(double share, size_t cells) {
  const auto full =
      static_cast<size_t>(std::ceil(std::clamp(share, 0.0, 1.0) * static_cast<double>(cells)));
  return fmt::format("[{}{}]", std::string(full, '#'), std::string(cells - full, '-'));
}

size_t columns_of(std::string_view text) {
  size_t columns = 0;
  while (!text.empty()) {
    const Character glyph = first_glyph(text);
    columns += glyph.columns;
    text.remove_prefix(glyph.bytes);
  }
  return columns;
}

std::vector<std::string> align(const std::vector<Row>& rows, std::string_view sides) {
  std::vector<std::string> lines(rows.size());
  for (size_t column = 0; column < sides.size(); ++column) {
    std::vector<size_t> widths;
    widths.reserve(rows.size());
    for (const Row& row : rows) widths.push_back(columns_of(row.at(column)));
    if (std::ranges::all_of(widths, std::logical_not())) continue;
    std::vector<size_t> sorted = widths;
    std::ranges::sort(sorted);
    const size_t usual = sorted[sorted.size() / 2];
    const size_t width = *std::prev(std::ranges::upper_bound(sorted, usual + kMostPadding));
    for (size_t at = 0; at < rows.size(); ++at) {
      const std::string padding(less_or_zero(width, widths[at]), ' ');
      lines[at] += sides[column] == '>' ? padding + rows[at][column] : rows[at][column] + padding;
      lines[at] += "  ";
    }
  }
  for (std::string& line : lines) line.resize(without_end_spaces(line).size());
  return lines;
}

void Page::paragraph(std::string_view words, std::string_view indent,
                     std::string_view later_indent) {
  const size_t width =
      terminal_.columns == 0 ? kProseColumns : std::min(kProseColumns, terminal_.columns);
  for (;; indent = later_indent) {
    const size_t fitting = bytes_within(words, less_or_zero(width, columns_of(indent)));
    size_t space = words.rfind(' ', fitting);
    if (space != words.npos && space > 0 &&
        starts_with_any(words.substr(space), {" KiB", " MiB", " GiB", " TiB"})) {
      space = words.rfind(' ', space - 1);
    }
    if (space == words.npos) space = words.find(' ');
    if (fitting == words.size() || space == words.npos) break;
    put(fmt::format("{}{}", indent, words.substr(0, space)));
    words = without_start_spaces(words.substr(space));
  }
  put(fmt::format("{}{}", indent, words));
}

void Page::clipped(std::string_view text) {
  put(terminal_.columns == 0 ? std::string(text) : cut_to(text, terminal_.columns));
}

void Page::table(std::vector<Row> rows, std::string_view sides, size_t limit) {
  const size_t count = rows.size();
  rows.resize(shown_of(count, limit));
  for (const std::string& text : align(rows, sides)) fit("  " + text);
  say_more(count - rows.size(), "  ");
}

void Page::say_more(size_t count, std::string_view indent) {
  if (count == 0) return;
  line("{}{}", indent, paint(Style::kFaint, fmt::format("... and {} more; --json has all", count)));
}

void Page::fit(std::string_view text) {
  for (; text.starts_with('\n'); text.remove_prefix(1)) put("");
  const size_t width = terminal_.columns;
  if (width == 0 || columns_of(text) <= width) return put(text);

  const std::string_view indent = text.substr(0, text.find_first_not_of(' '));
  const std::string deeper = fmt::format("{}    ", indent);
  const size_t from = text.find(kCutFrom);
  // A list with bars breaks between its items.
  const size_t bar = text.rfind(" | ", bytes_within(text, width));
  if (from == text.npos && bar != text.npos && bar > indent.size()) {
    put(text.substr(0, bar));
    return line("{}{}", indent, text.substr(bar + 3));
  }
  if (from == text.npos) return paragraph(text.substr(indent.size()), indent, deeper);

  const size_t to = text.find(kCutTo, from);
  std::string_view head = text.substr(0, from);
  const std::string_view source = text.substr(from + 1, to - from - 1);
  const std::string_view tail = text.substr(to + 1);
  const size_t least = std::min(kLeastSource, columns_of(source));
  if (columns_of(head) + least > width && head != indent) {
    fit(without_end_spaces(head));
    head = deeper;
  }
  const size_t room = less_or_zero(width, columns_of(head));
  if (least + columns_of(tail) <= room) {
    return put(fmt::format("{}{}{}", head, cut_to(source, room - columns_of(tail)), tail));
  }
  put(fmt::format("{}{}", head, cut_to(source, room)));
  const std::string_view note = without_start_spaces(tail);
  if (note.empty()) return;
  // Under the source, or as near as it fits.
  const std::string margin(
      std::max(deeper.size(), std::min(columns_of(head), less_or_zero(width, columns_of(note)))),
      ' ');
  if (margin.size() + columns_of(note) <= width) return put(margin + std::string(note));
  paragraph(note, margin, margin);
}

void Page::put(std::string_view text) {
  for (text = without_end_spaces(text); !text.empty();) {
    const Character glyph = first_glyph(text);
    const char lead = text.front();
    if (lead == kEscape ? terminal_.colour : lead != kCutFrom && lead != kCutTo) {
      text_ += text.substr(0, glyph.bytes);
    }
    text.remove_prefix(glyph.bytes);
  }
  text_ += '\n';
}

}  // namespace vramtrace
