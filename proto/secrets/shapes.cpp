#include "proto/secrets/shapes.h"

#include "proto/secrets/text.h"

namespace vramtrace::secrets {

namespace {

constexpr std::string_view kEndOfUrl = " \t\n\"'<>`";

bool has_known_prefix(std::string_view word) {
  constexpr size_t kShortestToken = 20;
  const Words prefixes = {"hf_",    "api_org_", "sk-",       "sk_",      "rk_live_",    "ghp_",
                          "gho_",   "ghs_",     "ghu_",      "ghr_",     "github_pat_", "glpat-",
                          "xox",    "xapp-",    "AKIA",      "ASIA",     "AIza",        "dapi",
                          "nvapi-", "pypi-",    "npm_",      "r8_",      "gsk_",        "xai-",
                          "lsv2_",  "tskey-",   "dckr_pat_", "wandb_v1_"};
  return word.size() >= kShortestToken && std::ranges::any_of(prefixes, [&](auto prefix) {
           if (!word.starts_with(prefix)) return false;
           // Unlike hf_model_name_or_path and hf_llama3_tokenizer_path.
           const std::string_view rest = word.substr(prefix.size());
           return std::ranges::any_of(rest, is_upper) || looks_random(rest) ||
                  std::ranges::all_of(rest, is_alphanumeric);
         });
}

// Random letters and digits change their kind at three places in five, and CamelCase at one in
// three.
bool is_random_word(std::string_view word) {
  constexpr size_t kShortestWord = 32;
  const auto kind_of = [](char byte) { return is_upper(byte) ? 1 : is_lower(byte) ? 2 : 0; };
  size_t changes = 0;
  for (size_t at = 1; at < word.size(); ++at) changes += kind_of(word[at]) != kind_of(word[at - 1]);
  return word.size() >= kShortestWord && changes * 20 >= word.size() * 9 &&
         std::ranges::any_of(word, is_upper) && std::ranges::any_of(word, is_lower) &&
         std::ranges::any_of(word, is_digit);
}

void mask_tokens(std::string& text) {
  const auto is_dotted = [](char byte) { return is_in_word(byte) || byte == '.'; };
  for (size_t at = 0; at < text.size(); ++at) {
    if (!is_in_word(text[at])) continue;
    const std::string_view rest = std::string_view(text).substr(at);
    const std::string_view word = rest.substr(0, skip(rest, 0, is_in_word));
    // A JWT, and Google's access token.
    constexpr size_t kShortestDotted = 24;
    if (rest.starts_with("eyJ") || rest.starts_with("ya29.")) {
      const size_t length = skip(rest, 0, is_dotted);
      at = length >= kShortestDotted ? mask(text, at, at + length) : at + length;
    } else if (has_known_prefix(word)) {
      at = mask(text, at, at + word.size());
    } else {
      at += word.size();
    }
  }
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t end = skip(text, at, is_alphanumeric);
    at = is_random_word(std::string_view(text).substr(at, end - at)) ? mask(text, at, end) : end;
  }
}

// `url` begins after its scheme. A password may hold a slash, and a path an at sign.
void mask_login(std::string& url) {
  size_t limit = find_any(url, 0, "/");
  const size_t colon = url.find(':');
  if (colon < limit && url.find('@') > limit && url.front() != '[' &&
      (colon + 1 == limit || skip(url, colon + 1, is_digit) != limit)) {
    limit = find_any(url, std::min(url.find('@'), url.size()), "/");
  }
  if (const size_t end = url.rfind('@', limit); end != std::string::npos) mask(url, 0, end);
}

// Whoever has the path may post there.
void mask_webhook(std::string& url) {
  const size_t path = find_any(url, 0, "/");
  const std::string_view host = std::string_view(url).substr(0, path);
  size_t secret = std::string::npos;
  if (host.find("hook") != std::string_view::npos ||
      is_among(host, {"api.telegram.org", "hc-ping.com"})) {
    secret = path;
  }
  for (const std::string_view folder : {"/webhook/", "/webhooks/", "/hook/", "/hooks/"}) {
    if (const size_t at = url.find(folder); at != std::string::npos && host != "github.com")
      secret = std::min(secret, at + folder.size() - 1);
  }
  if (secret < url.size()) mask(url, secret + 1, url.size());
}

// Parameters with the usual names of secrets are found like any other name.
void mask_signature(std::string& url) {
  for (size_t at = url.find('?'); at < url.size(); at = find_any(url, at + 1, "&")) {
    const size_t equals = find_any(url, at + 1, "=&");
    std::string name = url.substr(at + 1, equals - at - 1);
    std::ranges::transform(name, name.begin(), to_lower);
    if (url[equals] == '=' &&
        (name.ends_with("signature") || is_among(name, {"sig", "code", "hmac"})))
      mask(url, equals + 1, find_any(url, equals, "&"));
  }
}

void mask_urls(std::string& text) {
  constexpr std::string_view kScheme = "://";
  for (size_t at = text.find(kScheme); at != std::string::npos; at = text.find(kScheme, at)) {
    at += kScheme.size();
    const size_t length = std::min(find_any(text, at, kEndOfUrl), text.find(kScheme, at)) - at;
    std::string url = text.substr(at, length);
    mask_login(url);
    mask_webhook(url);
    mask_signature(url);
    text.replace(at, length, url);
  }
}

}  // namespace

bool looks_random(std::string_view value) {
  constexpr size_t kShortestWithCases = 9;
  constexpr size_t kShortestMixed = 12;
  constexpr size_t kShortestOfLetters = 24;
  for (size_t at = 0; at < value.size(); ++at) {
    const std::string_view run = value.substr(at, skip(value, at, is_alphanumeric) - at);
    const bool has_cases = std::ranges::any_of(run, is_upper) && std::ranges::any_of(run, is_lower);
    const size_t shortest = !std::ranges::any_of(run, is_digit) ? kShortestOfLetters
                            : has_cases                         ? kShortestWithCases
                                                                : kShortestMixed;
    if (run.size() >= shortest) return true;
    at += run.size();
  }
  // A UUID, or another key in groups.
  return std::ranges::count_if(value, is_digit) >= int{kShortestMixed};
}

void mask_shapes(std::string& text) {
  constexpr std::string_view kKeyBegins = "PRIVATE KEY-----";
  if (const size_t at = text.find(kKeyBegins); at != std::string::npos)
    mask(text, at + kKeyBegins.size(), find_any(text, at, "\"'"));
  mask_urls(text);
  mask_tokens(text);
}

}  // namespace vramtrace::secrets
