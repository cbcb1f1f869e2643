// What the fuzzer and its short run in CI share.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "tests/fuzz/bundle.h"

namespace vramtrace::fuzz {

// The stored traces and some made-up ones. `scratch` is an empty folder.
std::vector<Bundle> seed_bundles(const std::filesystem::path& scratch);

enum class Outcome { kRefused, kReadInPart, kRead };

// Writes the trace at `scratch`, reads it, and renders its reports and an export. Throws if any but
// the reader does, or when a report has a control character.
Outcome exercise(const Bundle& bundle, const std::filesystem::path& scratch);

// Any of C0 but a line feed, DEL, or any of C1.
bool has_control_character(std::string_view text);

}  // namespace vramtrace::fuzz
