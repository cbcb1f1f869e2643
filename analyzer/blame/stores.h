// Whether a line of Python puts something into a variable. It is read as text, one line at a time.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace vramtrace {

struct Target {
  std::string name;
  bool is_attribute = false;
  std::vector<std::string> keys;  // Those that follow the name and are known.
};

enum class Store {
  kNone,
  kAssigns,  // x = y
  kAdds,     // x.append(y), x[k] = y, x += y, x = f(x, y)
};

// kNone too when the value is plainly no tensor on a GPU, as with `x.append(y.item())`.
Store store_in(std::string_view line, const Target& target);

// Without its comment.
std::string_view code_of(std::string_view line);
bool mentions(std::string_view line, std::string_view name);
// The variables to the left of its `=`.
std::vector<std::string_view> names_assigned(std::string_view line);

}  // namespace vramtrace
