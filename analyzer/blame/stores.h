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
  kHandsOver,  // f(x, y)
  kAliases,    // y = x[k], y = x.append
  kAssigns,    // x = y
  kCollects,   // x = [f(y) for y in z]
  kAdds,       // x.append(y), x[k] = y, x += y, x = f(x, y)
};

// kNone too when the value is plainly no tensor on a GPU, as with `x.append(y.item())`.
Store store_in(std::string_view line, const Target& target);

// Without its comment.
std::string_view code_of(std::string_view line);
bool mentions(std::string_view line, std::string_view name);
// The variables to the left of its `=`.
std::vector<std::string_view> names_assigned(std::string_view line);
// Whether it gives a plain variable a value, which makes the variable its function's own.
bool rebinds(std::string_view line, std::string_view name);
// What follows `keyword`, which is "def" or "class". Empty for any other line.
std::string_view name_defined(std::string_view line, std::string_view keyword);

}  // namespace vramtrace
