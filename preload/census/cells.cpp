#include "preload/census/cells.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <span>

#include "preload/base/clock.h"
#include "preload/stacks/notebook.h"

namespace vramtrace::preload::census {

namespace {

using Link = Census::Link;
using Sort = Census::Sort;

std::set<std::string_view> names_of_piles(const Census& census) {
  std::set<std::string_view> names;
  for (const Census::Node& pile : census.nodes) {
    if (pile.link != Link::kGraph && (pile.objects < 2 || pile.link != Link::kItem)) continue;
    for (uint32_t at = pile.parent; at != 0; at = census.nodes[at - 1].parent) {
      const Census::Node& node = census.nodes[at - 1];
      if (node.sort == Sort::kModel || node.sort == Sort::kOptimizer) break;
      if (node.link != Link::kKey && !node.name.empty()) names.insert(node.name);
    }
  }
  return names;
}

// A long word with a digit may be a token.
bool may_store(std::string_view line, const std::set<std::string_view>& names) {
  constexpr size_t kShortestToken = 16;
  const auto is_in_word = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter >= 0x80;
  };
  const size_t head = line.find_first_of("(=#'\"");
  bool has_name = false;
  for (size_t at = 0; at < line.size(); ++at) {
    const std::string_view rest = line.substr(at);
    const std::string_view word(rest.begin(), std::ranges::find_if_not(rest, is_in_word));
    if (word.size() >= kShortestToken && word.find_first_of("0123456789") != std::string_view::npos)
      return false;
    has_name |= at < head && names.contains(word);
    at += word.size();
  }
  return has_name;
}

// 0 when any step is missing.
Object dict_at(Heap& heap, std::string_view module, std::initializer_list<std::string_view> path) {
  Object object = heap.item(heap.python.modules(), module);
  for (const std::string_view name : path) object = object != 0 ? heap.attribute(object, name) : 0;
  return object != 0 && has_flag(object, kIsDict) ? object : 0;
}

// An entry of linecache.cache is (size, time, lines, name).
std::span<const Object> lines_in(const Heap& heap, Object entry) {
  if (!has_flag(entry, kIsTuple) || field(entry, kSize) < 3) return {};
  const Object lines = heap.items_of(entry)[2];
  if (!has_flag(lines, kIsList)) return {};
  return {field<const Object*>(lines, kListItems), field<size_t>(lines, kSize)};
}

}  // namespace

void write_storing_cells(Heap& heap, const Census& census, uint64_t deadline) {
  const Object numbers = dict_at(heap, "IPython.core.interactiveshell",
                                 {"InteractiveShell", "_instance", "compile", "_filename_map"});
  const Object sources = dict_at(heap, "linecache", {"cache"});
  if (numbers == 0 || sources == 0) return;
  const std::set<std::string_view> names = names_of_piles(census);
  heap.for_each_item(numbers, [&](Object name, Object number) {
    if (now() > deadline || !has_flag(number, kIsInteger)) return;
    const std::string file = heap.text(name);
    const Object entry = heap.item(sources, file);
    if (entry == 0) return;
    uint32_t line = 0;
    for (const Object string : lines_in(heap, entry)) {
      const std::string text = heap.text(string);
      ++line;
      if (may_store(text, names))
        notebook::write_cell_line(file, line, field<uint32_t>(number, kLowestDigit), text);
    }
  });
}

}  // namespace vramtrace::preload::census
