// What is kept of a new stack as the table fills. A recursive model makes new stacks without end,
// and a later leak must still get its line.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace vramtrace::preload {

// Each keeps the line that a report blames.
enum class Detail : uint8_t {
  kWhole,
  kFolded,    // Of each function, its innermost and its outermost call.
  kFewLines,  // The innermost lines: of all, outside PyTorch, and of the user's.
  kOneLine,
  kNothing,
};

Detail detail_at(uint64_t percent_full);

struct FrameSummary {
  enum class Origin : uint8_t { kUser, kPackage, kSystem };

  uint64_t function = 0;  // Equal for the calls of one function.
  Origin origin = Origin::kSystem;
};

// Rough guesses, which only choose among frames. The analyzer decides whose they are.
FrameSummary::Origin origin_of_python(std::string_view file);
FrameSummary::Origin origin_of_library(std::string_view file_name);

// `frames` are innermost first. Says of each whether it stays.
std::vector<bool> frames_to_keep(const std::vector<FrameSummary>& frames, Detail detail,
                                 bool is_native);

}  // namespace vramtrace::preload
