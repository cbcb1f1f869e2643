// Lays text out for a terminal. Styles travel inside strings as control characters, which text from
// a trace cannot have: see `printable`.
#pragma once

#include <fmt/core.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/findings/finding.h"
#include "analyzer/reports/terminal/terminal.h"

namespace vramtrace {

enum class Style { kBold, kFaint, kPlace, kError, kWarning, kNote, kGood };

std::string paint(Style style, std::string_view text);
// Its name, in its colour.
std::string paint(Severity severity);
// Marks the part of a line that may be cut short to fit. A line has at most one.
std::string cuttable(std::string_view text);

std::string painted_place(const Site* site);
std::string cuttable_source(const Site* site);
std::string place_and_source(const Site* site);

// "[###-------]"
std::string gauge(double share, size_t cells);

// How many columns the text takes on a screen.
size_t columns_of(std::string_view text);

using Row = std::vector<std::string>;

// Pads the cells into columns and returns the lines. `sides` has a character for each column: '>'
// to align it right, '<' left.
std::vector<std::string> align(const std::vector<Row>& rows, std::string_view sides);

class Page {
 public:
  explicit Page(const Terminal& terminal) : terminal_(terminal) {}

  // Too long a line loses the end of its cuttable part, or else goes on below. It breaks at spaces
  // only, so a path stays whole.
  template <typename... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    fit(fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  void paragraph(std::string_view words, std::string_view indent, std::string_view later_indent);

  // Exactly one line of the screen, whatever has to be cut.
  void clipped(std::string_view text);

  // Writes the first `limit` items, and says how many more there are.
  template <typename Items, typename Write>
  void some_of(const Items& items, size_t limit, std::string_view indent, Write write) {
    const size_t shown = shown_of(items.size(), limit);
    for (const auto& item : std::span(items).first(shown)) write(item);
    say_more(items.size() - shown, indent);
  }

  // Likewise for the rows of an indented table.
  void table(std::vector<Row> rows, std::string_view sides, size_t limit);

  std::string take() { return std::move(text_); }

 private:
  static size_t shown_of(size_t count, size_t limit) { return count <= limit + 1 ? count : limit; }
  void say_more(size_t count, std::string_view indent);
  void fit(std::string_view text);
  void put(std::string_view text);

  Terminal terminal_;
  std::string text_;
};

}  // namespace vramtrace
