#include "proto/secrets/names.h"

#include <string>
#include <vector>

#include "proto/secrets/text.h"

namespace vramtrace::secrets {

namespace {

// "--hf_apiKey" has hf, api and key.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  char before = ' ';
  for (const char byte : name) {
    if (is_alphanumeric(byte)) {
      if (!is_alphanumeric(before) || (is_upper(byte) && is_lower(before))) words.emplace_back();
      words.back() += to_lower(byte);
    }
    before = byte;
  }
  return words;
}

bool is_for_access(std::string_view word) {
  return is_among(word, {"api",        "access",  "auth",      "private", "license",     "account",
                         "encryption", "signing", "master",    "session", "refresh",     "security",
                         "bearer",     "bot",     "sas",       "hf",      "huggingface", "hub",
                         "wandb",      "openai",  "anthropic", "comet",   "neptune",     "github",
                         "gh",         "gitlab",  "slack",     "aws",     "azure",       "ngc"});
}

bool is_of_a_vocabulary(std::string_view word) {
  return is_among(word, {"eos",   "bos",   "pad",         "unk",   "sep",     "cls",     "mask",
                         "eot",   "eod",   "start",       "end",   "stop",    "special", "image",
                         "video", "audio", "placeholder", "max",   "min",     "num",     "new",
                         "per",   "next",  "initializer", "class", "instance"});
}

Secrecy secrecy_of_word(const std::vector<std::string>& words, size_t at, bool is_code) {
  const std::string& word = words[at];
  const std::string before = at > 0 ? words[at - 1] : "";
  const bool is_last = at + 1 == words.size();
  for (const char* part : {"secret", "passw", "passphrase", "credential", "apikey", "apitoken",
                           "accesskey", "accesstoken", "authtoken", "authkey"}) {
    if (word.find(part) != std::string::npos) return Secrecy::kCertain;
  }
  if (is_last && is_among(word, {"auth", "authorization", "pwd", "pat", "cookie", "creds", "jwt",
                                 "bearer", "sas"}))
    return is_code && word == "pat" ? Secrecy::kIfRandom : Secrecy::kCertain;
  if (is_last && word == "pass" &&
      !is_among(before, {"forward", "backward", "single", "first", "second", "per", "two"}))
    return Secrecy::kCertain;
  if (word == "login") return Secrecy::kIfRandom;
  if (!is_among(word, {"key", "keys", "token", "tokens"}) || is_of_a_vocabulary(before))
    return Secrecy::kNone;
  const bool is_bare = words.size() == 1 && word != "keys";
  if (is_for_access(before) || (!is_code && (is_bare || (is_last && word == "token"))))
    return Secrecy::kCertain;
  return Secrecy::kIfRandom;
}

}  // namespace

Secrecy secrecy_of(std::string_view name, bool is_code) {
  const std::vector<std::string> words = words_of(name);
  if (words.empty() || is_among(words.back(), {"file", "path", "dir", "ids", "len", "length"}))
    return Secrecy::kNone;
  Secrecy most = Secrecy::kNone;
  for (size_t at = 0; at < words.size(); ++at)
    most = std::max(most, secrecy_of_word(words, at, is_code));
  return most;
}

}  // namespace vramtrace::secrets
