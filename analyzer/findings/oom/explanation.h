// What an `oom` finding has beyond the others.
#pragma once

#include <string>
#include <vector>

#include "analyzer/analyses/steps.h"

namespace vramtrace {

// Each text is empty when it is unknown.
struct FailedRequest {
  Stage stage;
  std::string operator_name;
  std::vector<uint64_t> sizes;
  std::string dtype;
  std::string layer;
  std::string layer_type;
  std::string autograd_node;
  bool is_tensor = true;
};

// One part of what the GPU held.
struct HeldRow {
  std::string role;  // For scripts.
  std::string label;
  uint64_t bytes = 0;
  bool scales_with_batch = false;
  std::string where;  // Its largest layers or lines.
};

struct Advice {
  std::string name;
  std::string text;
  uint64_t frees_bytes = 0;
  bool is_enough = true;  // Or else it needs the next too.
  bool is_least = false;  // Part of the step was not seen, and it would free more there.
};

struct Explanation {
  FailedRequest request;
  std::vector<HeldRow> held;     // Largest first.
  std::vector<Advice> remedies;  // Best first.
};

// "float32[4, 2048, 128256] from `to`, in lm_head (Linear)", or nothing.
std::string format_request(const FailedRequest& request);
// The first few, as a finding's fix.
std::string format_remedies(const std::vector<Advice>& remedies);

}  // namespace vramtrace
