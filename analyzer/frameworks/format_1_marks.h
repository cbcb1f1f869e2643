// Format 1 has no marks. Most of them follow from the stacks of its tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "analyzer/trace/records.h"
#include "proto/event.h"

namespace vramtrace {

// It misses a model that is called again with no tensor made in between, and it tells models apart
// only by the lines that call them.
class Format1Marks {
 public:
  // The mark that came before this tensor.
  std::optional<Event> operator()(const Event& tensor, const trace::Records& records);

 private:
  struct Place {
    uint32_t model_caller = 0;  // The frame that called the outermost model.
    bool begins_backward = false;
    bool is_on_helper_thread = false;

    bool operator==(const Place&) const = default;
  };

  static Place place_of(uint32_t stack, const trace::Records& records);

  std::unordered_map<uint32_t, Place> places_;
  Place last_;
};

}  // namespace vramtrace
