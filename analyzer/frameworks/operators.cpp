#include "analyzer/frameworks/operators.h"

#include <cctype>
#include <ranges>
#include <string_view>

#include "analyzer/base/strings.h"

namespace vramtrace {

namespace {

// The class at::_ops::NAME_OVERLOAD stands for aten::NAME.OVERLOAD. Most overloads are named for a
// type, with a capital letter.
std::string_view without_overload(std::string_view name) {
  for (size_t at = 1; at + 1 < name.size(); ++at) {
    if (name[at] == '_' && std::isupper(static_cast<unsigned char>(name[at + 1])) != 0)
      name = name.substr(0, at);
  }
  for (const std::string_view overload :
       {"_out", "_dtype_layout", "_dtype", "_device", "_other", "_memory_format", "_int", "_dim",
        "_self", "_vec", "_input", "_padding", "_generator", "_low", "_start_step", "_start",
        "_stable", "_correction", "_tensor"}) {
    if (name.ends_with(overload) && name.size() > overload.size())
      name.remove_suffix(overload.size());
  }
  return name;
}

}  // namespace

bool is_transfer(std::string_view name) {
  return name.empty() || name == "to" ||
         starts_with_any(name, {"_to_copy", "empty", "zeros", "ones", "full", "rand"});
}

std::string operator_in(const Sites& sites) {
  constexpr std::string_view kOperators = "at::_ops::";
  const auto python = std::ranges::find_if(sites, &Site::is_python);
  for (const Site* site : std::ranges::subrange(sites.begin(), python) | std::views::reverse) {
    std::string_view name = site->function;
    if (!name.starts_with(kOperators)) continue;
    name.remove_prefix(kOperators.size());
    return std::string(without_overload(name.substr(0, name.find("::"))));
  }
  return {};
}

}  // namespace vramtrace
