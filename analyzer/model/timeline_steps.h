// When the steps of a loop came, by the events of one stack that has as many in each.
#pragma once

#include <vector>

#include "analyzer/model/activity.h"
#include "analyzer/model/timeline.h"

namespace vramtrace {

class StepMarks {
 public:
  // Keeps about `limit` steps, evenly spread.
  StepMarks(const Process& process, const Activity& marker, uint64_t events_per_step, size_t limit);

  // As a replay goes: each event, and each checkpoint that stands for missing ones.
  void take(const Event& event);
  void restore(const ledger::State& state);

  // In order. Where the replay saw nothing, the few that the ledger's history has.
  std::vector<Step> steps() const;

 private:
  bool is_marker(Op op, uint32_t stack, uint16_t device, uint8_t detail) const;

  Activity marker_;
  uint64_t events_per_step_;
  size_t holder_ = 0;
  size_t limit_;
  uint64_t stride_;
  uint64_t count_ = 0;
  std::vector<Step> seen_;
};

}  // namespace vramtrace
