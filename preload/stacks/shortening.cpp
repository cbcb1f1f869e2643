#include "preload/stacks/shortening.h"

#include <algorithm>
#include <initializer_list>
#include <numeric>

#include "proto/tensors.h"

namespace vramtrace::preload {

namespace {

using Origin = FrameSummary::Origin;

std::vector<bool> first_and_last_calls(const std::vector<FrameSummary>& frames) {
  std::vector<size_t> order(frames.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t at) { return std::pair(frames[at].function, at); });
  const auto differs = [&](size_t at) {
    return at == 0 || at == order.size() ||
           frames[order[at - 1]].function != frames[order[at]].function;
  };
  std::vector<bool> kept(frames.size());
  for (size_t at = 0; at < order.size(); ++at) kept[order[at]] = differs(at) || differs(at + 1);
  return kept;
}

// A runtime that is linked statically has its own frames in the user's binary, so one is too few.
void keep_innermost_native(const std::vector<FrameSummary>& frames, Detail detail,
                           std::vector<bool>& kept) {
  int left = detail == Detail::kFewLines ? 12 : 7;
  for (size_t at = 0; at < frames.size(); ++at) {
    if (left == 0) kept[at] = false;
    if (kept[at] && frames[at].origin == Origin::kUser) --left;
  }
}

std::vector<bool> innermost_lines(const std::vector<FrameSummary>& frames, Detail detail) {
  std::vector<bool> kept(frames.size());
  for (const Origin most : {Origin::kUser, Origin::kPackage, Origin::kSystem}) {
    const auto found = std::ranges::find_if(frames, [&](auto& one) { return one.origin <= most; });
    if (found == frames.end()) continue;
    kept[found - frames.begin()] = true;
    if (detail == Detail::kOneLine) break;
  }
  // It says what was started.
  kept.back() = true;
  return kept;
}

}  // namespace

Detail detail_at(uint64_t percent_full) {
  return percent_full < 60    ? Detail::kWhole
         : percent_full < 75  ? Detail::kFolded
         : percent_full < 85  ? Detail::kFewLines
         : percent_full < 100 ? Detail::kOneLine
                              : Detail::kNothing;
}

Origin origin_of_python(std::string_view file) {
  const auto has = [&](std::string_view part) { return file.find(part) != std::string_view::npos; };
  if (file.starts_with('<'))
    return has("-input-") || has("stdin") ? Origin::kUser : Origin::kSystem;
  if (has("-packages/torch/") || is_inductors_file(file)) return Origin::kSystem;
  if (has("-packages/") || has("/transformers_modules/") || has("/torch/hub/"))
    return Origin::kPackage;
  return has("/lib/python3") || has("/lib64/python3") ? Origin::kSystem : Origin::kUser;
}

Origin origin_of_library(std::string_view file_name) {
  for (const char* start :
       {"libcu", "libnv", "libnccl", "libc10", "libtorch", "libc.so", "libstdc++"}) {
    if (file_name.starts_with(start)) return Origin::kSystem;
  }
  return Origin::kUser;
}

std::vector<bool> frames_to_keep(const std::vector<FrameSummary>& frames, Detail detail,
                                 bool is_native) {
  if (frames.empty()) return {};
  if (detail > Detail::kFolded && !is_native) return innermost_lines(frames, detail);
  std::vector<bool> kept = first_and_last_calls(frames);
  if (detail > Detail::kFolded) keep_innermost_native(frames, detail, kept);
  return kept;
}

}  // namespace vramtrace::preload
