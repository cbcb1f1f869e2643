// Gathers what many processes or stacks share, so that one cause gives one finding.
#pragma once

#include <map>
#include <vector>

namespace vramtrace {

// Groups come in the order of their first items: keys are often pointers, whose order varies.
template <typename Item, typename KeyOf>
std::vector<std::vector<Item>> group_by(std::vector<Item> items, KeyOf key_of) {
  std::vector<std::vector<Item>> groups;
  std::map<decltype(key_of(items.front())), size_t> places;
  for (Item& item : items) {
    const auto [place, is_new] = places.try_emplace(key_of(item), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(std::move(item));
  }
  return groups;
}

}  // namespace vramtrace
