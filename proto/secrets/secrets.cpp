// Finds the values that names are given, in a command's words and in a line of code.
#include "proto/secrets.h"

#include <utility>

#include "proto/secrets/names.h"
#include "proto/secrets/shapes.h"
#include "proto/secrets/text.h"

namespace vramtrace {

namespace secrets {

namespace {

bool is_quote(char byte) { return byte == '"' || byte == '\''; }
bool is_blank(char byte) { return byte == ' ' || byte == '\t'; }
bool is_in_name(char byte) { return is_in_word(byte) || byte == '.'; }

bool is_secret(Secrecy secrecy, std::string_view value) {
  if (secrecy == Secrecy::kIfRandom) return looks_random(value);
  return secrecy == Secrecy::kCertain && !value.starts_with("--") &&
         !is_among(value, {"", "True", "False", "true", "false", "None", "null"});
}

// After a secret option's first value may come more of them, or the program to run.
bool is_further_secret(Secrecy secrecy, std::string_view value) {
  return is_secret(secrecy, value) && !value.starts_with('-') &&
         (looks_random(value) || value.find_first_of("./= ") == std::string_view::npos) &&
         !is_among(value, {"python", "python3", "torchrun", "bash", "sh"});
}

// curl's and its like: -u NAME:PASSWORD.
bool is_login(std::string_view option, std::string_view value) {
  const size_t colon = value.find(':');
  return is_among(option, {"-u", "--user", "--proxy-user"}) && colon != std::string_view::npos &&
         skip(value, colon + 1, is_digit) != value.size();
}

class Assignments {
 public:
  // Text that is not code is a command's argument, which may be a whole script.
  Assignments(std::string& text, bool is_code) : text_(text), is_code_(is_code) {}

  void mask_values() {
    for (size_t at = 0; at < text_.size();) {
      const size_t end = skip(text_, at, is_in_name);
      if (end == at) {
        is_in_comment_ |= open_quote_ == 0 && text_[at] == '#';
        if (text_[at] == open_quote_) {
          open_quote_ = 0;
        } else if (open_quote_ == 0 && is_quote(text_[at])) {
          open_quote_ = text_[at];
        }
        ++at;
        continue;
      }
      mask_after(text_.substr(at, end - at), end);
      at = end;
    }
  }

 private:
  struct Value {
    size_t from = 0;
    size_t to = 0;
  };

  char byte_at(size_t at) const { return at < text_.size() ? text_[at] : '\0'; }
  std::string_view text_of(Value value) const {
    return std::string_view(text_).substr(value.from, value.to - value.from);
  }

  // In code, what is outside a string is an expression.
  Value value_at(size_t at, bool may_be_bare) const {
    const size_t quote = at + (is_among(text_.substr(at, 1), {"f", "r", "b", "\\"}) ? 1 : 0);
    if (is_quote(byte_at(quote)) && (!may_be_bare || quote != at || text_[quote] != open_quote_))
      return {quote + 1, std::min(text_.find(text_[quote], quote + 1), text_.size())};
    return {at, may_be_bare ? find_any(text_, at, " \t\n\"'&;") : at};
  }

  // What a name is given may follow its annotation, or for an option a `default=`.
  size_t start_of_expression(size_t sign, bool is_option, bool is_quoted) const {
    if (is_option) return text_.find("default=", sign);
    if (byte_at(sign) == ':' && !is_quoted) {
      const size_t end = find_any(text_, sign, "=(\"'");
      return byte_at(end) == '=' ? end : std::string::npos;
    }
    return byte_at(sign) == ',' ? std::string::npos : sign;
  }

  // Those of an expression such as `given or "text"`, but not the names that it looks up.
  void mask_strings(Secrecy secrecy, size_t at, bool is_call) {
    // With spaces around its sign it is a statement, whose commas do not end it.
    const bool is_statement = byte_at(at) == '=' && is_blank(byte_at(at + 1));
    for (int depth = 0; at < text_.size(); ++at) {
      const char byte = text_[at];
      depth += is_among({&byte, 1}, {"(", "[", "{"}) - is_among({&byte, 1}, {")", "]", "}"});
      if (depth < 0 || byte == ';' || byte == '#' ||
          (depth == 0 && (byte == ',' ? !is_statement : is_call))) {
        return;
      }
      if (!is_quote(byte)) continue;
      const Value value = {at + 1, std::min(text_.find(byte, at + 1), text_.size())};
      const std::string_view given = text_of(value);
      const bool is_name = text_[at - 1] == '[' || secrecy_of(given, false) != Secrecy::kNone ||
                           given.find_first_of("{ ") != std::string_view::npos;
      at = !is_name && is_secret(secrecy, given) ? mask(text_, value.from, value.to) : value.to;
    }
  }

  void mask_after(const std::string& name, size_t at) {
    const bool is_option = name.starts_with('-');
    if (name == "Bearer" && is_blank(byte_at(at))) {
      const Value token = value_at(at + 1, true);
      if (looks_random(text_of(token))) mask(text_, token.from, token.to);
      return;
    }
    // "name", name = and ["name"] = all lead to a value.
    const bool is_quoted = is_quote(byte_at(at));
    at = skip(text_, at, [](char byte) { return is_quote(byte) || byte == ']' || byte == '\\'; });
    const size_t sign = skip(text_, at, is_blank);
    const bool has_sign = (byte_at(sign) == '=' && byte_at(sign + 1) != '=') ||
                          byte_at(sign) == ':' || (is_quoted && byte_at(sign) == ',');
    const bool is_call = byte_at(sign) == '(';
    if (!has_sign && !is_call && (sign == at || (!is_option && name != "login"))) return;

    const bool is_in_prose = !is_code_ || ((open_quote_ != 0 || is_in_comment_) && !is_quoted);
    Secrecy secrecy = secrecy_of(name, is_code_ && !is_option);
    if (is_call && !name.ends_with("Auth")) secrecy = std::min(secrecy, Secrecy::kIfRandom);
    if (secrecy != Secrecy::kNone && !is_in_prose)
      mask_strings(secrecy, start_of_expression(sign, is_option, is_quoted), is_call);
    Value value = value_at(skip(text_, sign + (has_sign || is_call ? 1 : 0), is_blank),
                           is_in_prose && !is_call && !is_quoted);
    for (const std::string_view scheme : {"Bearer ", "Basic ", "Token ", "token ", "Api-Key "}) {
      if (text_.compare(value.from, scheme.size(), scheme) != 0) continue;
      value.from += scheme.size();
      if (value.to < value.from) value = value_at(value.from, true);
    }
    // A field of an f-string, or a variable of the shell's, holds no secret itself.
    const std::string_view given = text_of(value);
    if ((is_code_ && given.starts_with('{')) || given.starts_with("${")) return;
    if (!is_secret(secrecy, given) && !is_login(name, given)) return;
    at = mask(text_, value.from, value.to);
    while (is_option && !has_sign && is_blank(byte_at(at))) {
      value = value_at(skip(text_, at, is_blank), true);
      if (!is_further_secret(secrecy, text_of(value)) || !is_alphanumeric(byte_at(value.from)))
        break;
      at = mask(text_, value.from, value.to);
    }
  }

  std::string& text_;
  bool is_code_;
  char open_quote_ = 0;
  bool is_in_comment_ = false;
};

// An argument that is one NAME=VALUE has all the rest for its value, spaces included.
void mask_argument(std::string& argument) {
  const size_t sign = skip(argument, 0, [](char byte) { return is_in_name(byte) || byte == '+'; });
  const bool is_assignment = sign < argument.size() && argument[sign] == '=';
  if (is_assignment &&
      is_secret(secrecy_of(argument.substr(0, sign), false), argument.substr(sign + 1))) {
    mask(argument, sign + 1, argument.size());
    return;
  }
  mask_shapes(argument);
  Assignments(argument, false).mask_values();
}

}  // namespace

}  // namespace secrets

std::vector<std::string> mask_secrets(std::vector<std::string> command) {
  using secrets::Secrecy;
  std::string previous;
  Secrecy option = Secrecy::kNone;
  bool is_first_value = false;
  for (std::string& argument : command) {
    const std::string typed = argument;
    const bool is_value = std::exchange(is_first_value, false)
                              ? secrets::is_secret(option, typed)
                              : secrets::is_further_secret(option, typed);
    if (is_value || secrets::is_login(previous, typed)) {
      argument = secrets::kMask;
    } else {
      secrets::mask_argument(argument);
      is_first_value = (typed.starts_with('-') || typed == "login") &&
                       std::ranges::all_of(typed, secrets::is_in_name);
      option = is_first_value ? secrets::secrecy_of(typed, false) : Secrecy::kNone;
    }
    previous = typed;
  }
  return command;
}

std::string mask_secrets_in_code(std::string_view line) {
  std::string text(line);
  secrets::mask_shapes(text);
  secrets::Assignments(text, true).mask_values();
  return text;
}

}  // namespace vramtrace
