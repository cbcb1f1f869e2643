// What a process held on one GPU at one moment, by part and by line.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "analyzer/blame/blame.h"
#include "analyzer/model/layers.h"
#include "proto/ledger.h"

namespace vramtrace {

// The live blocks of one line. Under another package, such as a trainer, each of its lines has its
// own.
struct AccountLine {
  const Site* shown() const { return shows_library ? blame->library_line() : blame->site; }

  const Blame* blame = nullptr;  // Of the heaviest stack.
  uint64_t bytes = 0;
  uint64_t count = 0;
  std::vector<ledger::Holding> holdings;             // Heaviest first.
  std::map<std::string, uint64_t> bytes_by_library;  // Of direct memory that a library took.
  std::map<std::string, uint64_t> bytes_by_node;     // Of what autograd's nodes took.
  bool shows_library = false;                        // Other rows have the same line of the user's.
};

// The end is before the clean-up at exit, and now is after the latest event.
enum class When { kPeak, kEnd, kNow, kFailure };

struct Account {
  When when = When::kNow;
  uint64_t time_ns = 0;
  uint64_t tensor_bytes = 0;
  uint64_t cached_bytes = 0;
  uint64_t direct_bytes = 0;
  std::optional<uint64_t> context_bytes;
  std::optional<uint64_t> unattributed_bytes;
  std::vector<AccountLine> lines;  // Tensor and direct blocks only, largest first.
  // The lines that made the caches grow. Tensors and pooled blocks lie inside these bytes.
  std::vector<AccountLine> cache_lines;
  std::vector<LayerHolding> layers;
  // For kPeak and kFailure: the request that it came with, and the counts of steps then.
  ledger::Request request;
  ledger::Moment moment;
  std::optional<RoleBytes> roles;  // Where more is known than its stacks tell.

  uint64_t live_bytes() const { return tensor_bytes + direct_bytes; }
  uint64_t total_bytes() const {
    return live_bytes() + cached_bytes + context_bytes.value_or(0) + unattributed_bytes.value_or(0);
  }
};

// Largest first. Holdings index `state.stacks`.
std::vector<AccountLine> group_by_line(std::span<const ledger::Holding> holdings,
                                       const ledger::State& state, const Stacks& stacks);

// The most that nvidia-smi would have shown. A cache can go on growing after the peak of live
// bytes.
struct HighestTotal {
  uint64_t bytes = 0;
  uint64_t time_ns = 0;  // To about a thousandth of the run.
};

HighestTotal highest_total(const Ledger& ledger, uint16_t device);

// The index in State::devices whose bytes the event changes.
inline uint16_t ledger_device_of(const Event& event) {
  return event.op <= Op::kFail && event.memory() == Memory::kPinned ? ledger::kHost : event.device;
}

// `device` may be ledger::kHost, whose pinned memory is then `direct_bytes`.
Account make_account(const Ledger& ledger, uint16_t device, When when, const Stacks& stacks);
Account make_account(const ledger::State& state, uint16_t device, const Stacks& stacks);  // Now.
Account make_account(const ledger::State& state, const ledger::Failures& failures,
                     const Stacks& stacks);

// A snapshot's groups, or else what its holdings say, as if they had just been allocated.
std::vector<ledger::BlockGroup> groups_at(const ledger::State& state,
                                          const ledger::Failures& failures);

}  // namespace vramtrace
