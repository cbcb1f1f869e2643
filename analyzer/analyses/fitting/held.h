// What each part of a process's memory was for when a request failed.
#pragma once

#include <span>
#include <vector>

#include "analyzer/analyses/leaks.h"
#include "analyzer/analyses/oom.h"

namespace vramtrace {

// It splits a Role where the remedies differ.
enum class Use {
  kActivations,  // Of the step that failed, with its batch and the temporaries of backward().
  kWeights,
  kGradients,
  kOptimizerState,
  kOptimizerTemporaries,
  kAutocastCopies,  // Of weights.
  kEarlier,         // Left from earlier steps, attempts or models.
  kLoaded,          // From a file, beside the model's own weights.
  kOther,
  kDirect,
};

// Blocks that are alike.
struct Held {
  bool has_gradients() const { return (flags & kNoGradients) == 0; }
  Dtype dtype() const { return dtype_of(shape->dtype); }
  // 0 when its sizes are unknown.
  uint64_t elements() const;
  uint64_t block_bytes() const { return bytes / std::max<uint64_t>(blocks, 1); }

  const Blame* blame = nullptr;
  const ledger::StackTotals* totals = nullptr;  // Null for the request.
  const Shape* shape = nullptr;
  uint32_t layer = 0;
  uint16_t flags = 0;
  uint64_t bytes = 0;
  uint64_t blocks = 0;
  ledger::Moment birth;
  Use use = Use::kOther;
};

struct Holdings {
  std::span<const Held> live() const { return std::span(all).first(all.size() - 1); }
  const Held& request() const { return all.back(); }
  // With the request.
  uint64_t bytes_if(const auto& matches) const {
    uint64_t bytes = 0;
    for (const Held& held : all) bytes += matches(held) ? held.bytes : 0;
    return bytes;
  }
  uint64_t bytes_of(Use use) const {
    return bytes_if([&](const Held& held) { return held.use == use; });
  }
  // Null when there is none.
  const Held* largest_of(Use use) const;

  std::vector<Held> all;  // Largest first, and then the request.
  Stage stage;
  // The first size that most of the activations have. 0 when unknown.
  uint64_t batch = 0;
};

// `leaks` are those that had begun on that GPU.
Holdings holdings_at(const Oom& oom, std::span<const Leak* const> leaks);

// Sets GpuUse::at for each GPU on which the process ran out.
void add_accounts_at_failure(Process& process);

}  // namespace vramtrace
