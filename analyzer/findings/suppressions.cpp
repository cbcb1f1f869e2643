#include "analyzer/findings/suppressions.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "analyzer/base/strings.h"
#include "analyzer/base/text_file.h"
#include "analyzer/frameworks/ownership.h"

namespace vramtrace {

namespace {

constexpr const char* kForm = "a rule is KIND [FILE[:LINE] [FUNCTION]], with spaces between";

// Up to a comment. Quotes hold a word with spaces together.
std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words;
  for (line = trim(line); !line.empty() && !line.starts_with('#'); line = trim(line)) {
    const bool quoted = starts_with_any(line, {"\"", "'"});
    const size_t end = quoted ? line.find(line.front(), 1) : line.find_first_of(" \t");
    if (quoted && end == std::string_view::npos)
      throw std::invalid_argument("a quote is not closed");
    words.emplace_back(quoted ? line.substr(1, end - 1) : line.substr(0, end));
    line = end == std::string_view::npos ? "" : line.substr(end + 1);
  }
  return words;
}

Suppression parse_rule(const std::vector<std::string>& words) {
  if (words.size() > 3) throw std::invalid_argument(fmt::format("too many words; {}", kForm));
  // Kept, these would match nothing, and the reason would be hard to see.
  for (const std::string& word : words) {
    const bool is_kind = &word == &words.front();
    if (word.empty() || word.ends_with(',') || contains(word, ";") ||
        (is_kind && contains_any(word, {",", ":", "="}))) {
      throw std::invalid_argument(fmt::format("cannot read \"{}\"; {}", word, kForm));
    }
  }
  Suppression rule{.kind = words[0] == "*" ? "*" : parse_kind(words[0])};
  if (words.size() > 1) rule.file = words[1];
  if (words.size() > 2) rule.function = words[2];
  std::ranges::replace(rule.file, '\\', '/');
  if (const size_t colon = rule.file.rfind(':'); colon != std::string::npos) {
    rule.line = whole_number(rule.file.substr(colon + 1)).value_or(0);
    if (rule.line == 0) {
      throw std::invalid_argument(
          fmt::format("\"{}\" is not a line number; {}", rule.file.substr(colon + 1), kForm));
    }
    rule.file.resize(colon);
  }
  return rule;
}

// C++ names a function with its class or namespace, and may add the parameters.
bool function_matches(const std::string& glob, const Site& site) {
  const auto matches = [](const std::string& pattern, const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  const std::string name = site.function.substr(0, site.function.rfind('('));
  return matches(glob, site.function) || matches(glob, name) || matches("*[.:]" + glob, name);
}

}  // namespace

// Not the whole stack: a rule for train.py would then hide everything.
bool Suppression::matches(const Finding& finding) const {
  if (kind != "*" && kind != finding.kind) return false;
  if (file == "*" && line == 0 && function == "*") return true;
  return std::ranges::any_of(Sites{finding.blame.site, finding.blame.via}, [&](const Site* site) {
    return site != nullptr && path_matches(file, site->file) && (line == 0 || line == site->line) &&
           function_matches(function, *site);
  });
}

std::string parse_kind(std::string_view typed) {
  std::string kind(typed);
  for (char& letter : kind) {
    letter = letter == '_' ? '-' : static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  }
  const std::vector<std::string> kinds = finding_kinds();
  if (std::ranges::count(kinds, kind) > 0) return kind;
  throw std::invalid_argument(fmt::format("\"{}\" is no kind of finding; the kinds are {}",
                                          typed.substr(0, 80), join(kinds, ", ")));
}

std::vector<Suppression> read_suppressions(const std::string& path) {
  std::vector<Suppression> rules;
  size_t number = 0;
  for (const std::string& line : read_text_lines(path)) {
    const std::string place = fmt::format("{}:{}", path, ++number);
    try {
      const std::vector<std::string> words = words_of(line);
      if (!words.empty()) rules.emplace_back(parse_rule(words)).place = place;
    } catch (const std::invalid_argument& error) {
      throw std::runtime_error(fmt::format("{}: {}", place, error.what()));
    }
  }
  return rules;
}

std::vector<Suppression> suppress(const std::vector<Suppression>& rules, Findings& findings) {
  std::vector<Suppression> unused = rules;
  std::erase_if(unused, [&](const Suppression& rule) {
    return std::ranges::any_of(findings, [&](const Finding& one) { return rule.matches(one); });
  });
  std::erase_if(findings, [&](const Finding& finding) {
    return std::ranges::any_of(rules, [&](const Suppression& one) { return one.matches(finding); });
  });
  return unused;
}

}  // namespace vramtrace
