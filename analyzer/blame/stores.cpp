#include "analyzer/blame/stores.h"

#include <algorithm>
#include <cctype>

#include "analyzer/base/strings.h"

namespace vramtrace {

namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_in_name(char letter) {
  const auto byte = static_cast<unsigned char>(letter);
  return std::isalnum(byte) != 0 || letter == '_' || byte >= 0x80;
}

std::string_view leading_name(std::string_view text) {
  return text.substr(0, std::ranges::find_if_not(text, is_in_name) - text.begin());
}

// Gives the place of each character outside strings and the depth of brackets before it, until
// `stop` returns true. Returns that place.
size_t scan(std::string_view text, const auto& stop) {
  char quote = 0;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (quote != 0) {
      at += letter == '\\' ? 1 : 0;
      if (letter == quote) quote = 0;
    } else if (stop(at, depth)) {
      return at;
    } else if (letter == '"' || letter == '\'') {
      quote = letter;
    } else {
      depth += contains("([{", {&letter, 1}) ? 1 : contains(")]}", {&letter, 1}) ? -1 : 0;
    }
  }
  return kNowhere;
}

// Takes the brackets at the start of `text` off it, and returns what was inside.
std::string_view take_brackets(std::string_view& text) {
  const size_t end =
      std::min(text.size(), scan(text, [](size_t at, int depth) { return at > 0 && depth == 0; }));
  const std::string_view inside = text.substr(1, std::max<size_t>(end, 2) - 2);
  text.remove_prefix(end);
  return inside;
}

bool is_on_the_cpu(std::string_view value) {
  value = trim(value);
  const bool has_choice = contains(value, " if ") || contains(value, "{");
  if (has_choice ||
      scan(value, [&](size_t at, int depth) { return depth == 0 && value[at] == ','; }) != kNowhere)
    return false;
  const auto ends = [&](std::string_view end) { return value.ends_with(end); };
  return std::ranges::any_of(Words{".item()", ".cpu()", ".numpy()", ".tolist()"}, ends) ||
         starts_with_any(value, {"float(", "int(", "str(", "len("}) ||
         is_any(value, {"None", "[]", "{}", "0", "0.0", "1", "True", "False"});
}

// Of the `=` of an assignment, or nowhere.
size_t place_of_equals(std::string_view line) {
  return scan(line, [&](size_t at, int depth) {
    return depth == 0 && line[at] == '=' && !line.substr(at + 1).starts_with('=') &&
           (at == 0 || !contains("=!<>", line.substr(at - 1, 1)));
  });
}

bool adds_to_its_object(std::string_view method) {
  // PyTorch's operators that work in place end with an underscore.
  return is_any(method, {"append", "appendleft", "extend", "add", "insert", "put", "put_nowait",
                         "push", "update"}) ||
         (method.ends_with('_') && !method.starts_with('_') &&
          !is_any(method, {"zero_", "fill_", "detach_", "requires_grad_"}));
}

// Where a name stands in its line.
struct Use {
  std::string_view rest;        // What follows it.
  std::string_view value;       // What the line assigns, if the name is to the left of that.
  bool is_whole_value = false;  // It begins the value that a line assigns to a plain variable.
  bool is_argument = false;
};

Store store_of(const Use& use, const Target& target) {
  std::string_view rest = use.rest;
  size_t subscripts = 0;
  for (;; ++subscripts) {
    if (starts_with_any(rest, {".setdefault(", ".get("})) {
      const bool sets = rest[1] == 's';
      rest.remove_prefix(rest.find('('));
      take_brackets(rest);
      if (sets && !rest.starts_with('.')) return Store::kAdds;
    } else if (rest.starts_with('[')) {
      const std::string_view key = take_brackets(rest);
      const bool is_literal = key.size() >= 2 && key.front() == key.back() &&
                              starts_with_any(key, {"\"", "'"}) && !contains(key, " ");
      if (is_literal && subscripts < target.keys.size() &&
          key.substr(1, key.size() - 2) != target.keys[subscripts]) {
        return Store::kNone;
      }
    } else {
      break;
    }
  }
  if (rest.starts_with('.')) {
    const std::string_view method = leading_name(rest.substr(1));
    rest.remove_prefix(1 + method.size());
    if (!adds_to_its_object(method)) return Store::kNone;
    if (rest.empty() && use.is_whole_value) return Store::kAliases;
    return rest.starts_with('(') && is_on_the_cpu(take_brackets(rest)) ? Store::kNone
                                                                       : Store::kAdds;
  }
  rest = trim(rest);
  if (rest.empty() && use.is_whole_value) return Store::kAliases;
  if (use.is_argument && starts_with_any(rest, {",", ")"})) return Store::kHandsOver;
  const bool augments = starts_with_any(rest, {"+=", "-=", "*=", "|="});
  if (use.value.empty() || is_on_the_cpu(use.value) ||
      (!augments && !starts_with_any(rest, {"=", ",", ")", ":"})))
    return Store::kNone;
  if (augments || subscripts > target.keys.size() || mentions(use.value, target.name))
    return Store::kAdds;
  const bool collects =
      contains(use.value, " for ") && !contains_any(use.value, {"[]", "list()", "deque("});
  return collects ? Store::kCollects : Store::kAssigns;
}

bool is_name_at(std::string_view line, size_t at, std::string_view name) {
  return (at == 0 || !is_in_name(line[at - 1])) && leading_name(line.substr(at)) == name;
}

}  // namespace

std::string_view code_of(std::string_view line) {
  return trim(line.substr(0, scan(line, [&](size_t at, int) { return line[at] == '#'; })));
}

bool mentions(std::string_view line, std::string_view name) {
  return scan(line, [&](size_t at, int) { return is_name_at(line, at, name); }) != kNowhere;
}

Store store_in(std::string_view line, const Target& target) {
  Store most = Store::kNone;
  if (target.name.empty() || !contains(line, target.name)) return most;
  line = code_of(line);
  if (starts_with_any(line, {"def ", "async def ", "class "})) return most;
  const size_t equals = place_of_equals(line);
  const bool assigns_variable =
      equals != kNowhere && trim(line.substr(leading_name(line).size())).starts_with('=');
  char bracket = 0;  // The outermost, unless it only groups the targets of an assignment.
  scan(line, [&](size_t at, int depth) {
    if (depth == 0)
      bracket = line[at] == '(' && (at == 0 || !is_in_name(line[at - 1])) ? '\0' : line[at];
    if (!is_name_at(line, at, target.name) ||
        (at > 0 && line[at - 1] == '.') != target.is_attribute)
      return false;
    std::string_view before = line.substr(0, at);
    while (!before.empty() && (is_in_name(before.back()) || before.ends_with('.')))
      before.remove_suffix(1);
    before = trim(before);
    const bool is_target = equals != kNowhere && at < equals && (depth == 0 || bracket == 0);
    const Use use{.rest = line.substr(at + target.name.size()),
                  .value = is_target ? line.substr(equals + 1) : "",
                  .is_whole_value = assigns_variable && before.size() == equals + 1,
                  .is_argument = !is_target && depth > 0 && contains(line, ",") &&
                                 (before.ends_with('(') || before.ends_with(','))};
    most = std::max(most, before.ends_with("heappush(") ? Store::kAdds : store_of(use, target));
    return false;
  });
  return most;
}

std::vector<std::string_view> names_assigned(std::string_view line) {
  const size_t equals = place_of_equals(line);
  std::vector<std::string_view> names;
  for (size_t at = 0; equals != kNowhere && at < equals; ++at) {
    const std::string_view name = leading_name(line.substr(at));
    if (!name.empty() && name != "self") names.push_back(name);
    at += name.size();
  }
  return names;
}

bool rebinds(std::string_view line, std::string_view name) {
  const size_t equals = place_of_equals(line);
  const std::string_view targets = line.substr(0, equals == kNowhere ? 0 : equals + 1);
  return scan(targets, [&](size_t at, int depth) {
           return depth == 0 && is_name_at(targets, at, name) &&
                  (at == 0 || targets[at - 1] != '.') &&
                  starts_with_any(trim(targets.substr(at + name.size())), {"=", ",", ":"});
         }) != kNowhere;
}

std::string_view name_defined(std::string_view line, std::string_view keyword) {
  if (line.starts_with("async ")) line = trim(line.substr(line.find(' ')));
  return leading_name(line) == keyword ? leading_name(trim(line.substr(keyword.size()))) : "";
}

}  // namespace vramtrace
