#include "analyzer/frameworks/format_1_marks.h"

#include <string>
#include <utility>

namespace vramtrace {

std::optional<Event> Format1Marks::operator()(const Event& tensor, const trace::Records& records) {
  const auto [known, is_new] = places_.try_emplace(tensor.stack);
  if (is_new) known->second = place_of(tensor.stack, records);
  const Place place = known->second;
  if (place.is_on_helper_thread || std::exchange(last_, place) == place) return std::nullopt;
  if (!place.begins_backward && place.model_caller == 0) return std::nullopt;
  return Event{.time_ns = tensor.time_ns,
               .address = place.model_caller,
               .stack = tensor.stack,
               .op = Op::kMark,
               .detail = detail_of(place.begins_backward ? Mark::kBackward : Mark::kModelCall)};
}

Format1Marks::Place Format1Marks::place_of(uint32_t stack, const trace::Records& records) {
  const auto model_caller_of = [&](uint32_t frame) {
    uint32_t caller = 0;
    for (; frame != 0; frame = records.frames[frame].caller) {
      if (records.strings[records.frames[frame].function].ends_with("_call_impl")) {
        caller = records.frames[frame].caller;
      }
    }
    return caller;
  };
  const trace::Stack& recorded = records.stacks[stack];
  const trace::Frame& innermost = records.frames[recorded.python];
  // backward() makes one tensor on the caller's thread: the loss's own gradient.
  return {
      .model_caller = model_caller_of(recorded.python),
      .begins_backward = records.strings[innermost.function] == "_make_grads" &&
                         records.strings[records.frames[innermost.caller].function] != "grad",
      .is_on_helper_thread = recorded.backward != 0 ||
                             model_caller_of(records.stacks[recorded.thread_origin].python) != 0};
}

}  // namespace vramtrace
