// The sites, frames and lines of the page, each written once for all processes.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/blame/blame.h"

namespace vramtrace::html {

// Cuts text that no reader wants whole, such as a generated source line.
std::string clipped(std::string_view text, size_t limit = 400);

// Numbers values from 1, in order of first use. 0 stands for none.
template <typename Value>
struct Numbering {
  size_t number_of(const Value& value) {
    const auto [entry, is_new] = numbers.try_emplace(value, values.size() + 1);
    if (is_new) values.push_back(value);
    return entry->second;
  }

  std::vector<Value> values;
  std::map<Value, size_t> numbers;
};

struct Tables {
  size_t site(const Site* site);
  std::vector<size_t> site_list(const Sites& list);
  // The innermost frame of the stack.
  size_t frame(const Sites& stack);
  size_t line(const Blame* blame);

  Numbering<const Site*> sites;
  Numbering<std::pair<size_t, size_t>> frames;        // The caller's frame and the site.
  Numbering<std::pair<size_t, size_t>> lines;         // The site and its "via", if that counts.
  Numbering<std::pair<std::string, uint64_t>> cards;  // A GPU's name and capacity.
};

}  // namespace vramtrace::html
