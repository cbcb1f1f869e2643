// The changes that would make a step fit, each with the bytes that it takes off the step's peak.
#pragma once

#include <vector>

#include "analyzer/analyses/fitting/shortfall.h"

namespace vramtrace {

struct Remedy {
  // From what costs the user least: a line to change, then speed, then the results themselves.
  enum class Kind {
    kFreeStale,
    kFreeLoaded,
    kNoGradients,
    kAutocastCache,
    kFusedOptimizer,
    kLimitOutlier,
    kAvoidUpcast,  // At a line of the user's.
    kCheckpointing,
    kSmallerBatch,
    kShorterInput,
    kMixedPrecision,
    kAvoidLibraryUpcast,
    kOffloadData,
    kInParts,
    kShard,
    kHalfWeights,
    kSmallerOptimizer,
    kTrainFewer,
    kQuantize,
  };

  Kind kind = Kind::kFreeStale;
  uint64_t frees_bytes = 0;
  bool is_enough = true;          // Or else it needs the next one too, and so on up to one that is.
  uint64_t divisor = 0;           // Of the batch or the length.
  const Held* subject = nullptr;  // The tensors to change, where it is about some.
};

// Only those that apply and would do. What is left from earlier comes first if it `grows`, since no
// other remedy then lasts.
std::vector<Remedy> remedies_for(const Shortfall& shortfall, bool grows);

}  // namespace vramtrace
