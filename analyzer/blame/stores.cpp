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

// `rest` follows the name.
Store store_after(std::string_view rest, const Target& target, bool is_statement) {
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
    const bool adds = is_any(method, {"append", "appendleft", "extend", "add", "insert", "put",
                                      "put_nowait", "push", "update", "add_"});
    return adds && !(rest.starts_with('(') && is_on_the_cpu(take_brackets(rest))) ? Store::kAdds
                                                                                  : Store::kNone;
  }
  rest = trim(rest);
  const bool augments = starts_with_any(rest, {"+=", "-=", "*=", "|="});
  if (!is_statement || (!augments && (!rest.starts_with('=') || rest.starts_with("=="))))
    return Store::kNone;
  const std::string_view value = rest.substr(augments ? 2 : 1);
  if (is_on_the_cpu(value)) return Store::kNone;
  return augments || subscripts > target.keys.size() || mentions(value, target.name)
             ? Store::kAdds
             : Store::kAssigns;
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
  scan(line, [&](size_t at, int depth) {
    if (!is_name_at(line, at, target.name) ||
        (at > 0 && line[at - 1] == '.') != target.is_attribute)
      return false;
    const bool is_pushed = depth > 0 && contains(line.substr(0, at), "heappush(") &&
                           !contains(line.substr(0, at), ",");
    most = std::max(
        most, is_pushed ? Store::kAdds
                        : store_after(line.substr(at + target.name.size()), target, depth == 0));
    return false;
  });
  return most;
}

std::vector<std::string_view> names_assigned(std::string_view line) {
  const size_t equals =
      scan(line, [&](size_t at, int depth) { return depth == 0 && line[at] == '='; });
  std::vector<std::string_view> names;
  for (size_t at = 0; equals != kNowhere && at < equals; ++at) {
    const std::string_view name = leading_name(line.substr(at));
    if (!name.empty() && name != "self") names.push_back(name);
    at += name.size();
  }
  return names;
}

}  // namespace vramtrace
