// What puts a simulated run in doubt. The simulator passes these to vramtrace_caveat(), if the job
// is recorded, and the recorder adds the stack.
#pragma once

#include <cstdint>

namespace vramtrace {

// The numbers are stored in traces. Add to them; never renumber.
enum class Caveat : uint32_t {
  kMadeUpSize = 0,      // A tensor's size came from values that no kernel computed.
  kSizeByData = 1,      // It came from the job's data, which other batches need not share.
  kMadeUpRead = 2,      // Python read such a value, before any optimizer had stepped.
  kOptimizer = 3,       // The job has built one.
  kOptimizerStep = 4,   // One has just stepped.
  kSave = 5,            // torch.save wrote a file.
  kConvolution = 6,     // The first one. The simulator gives cuDNN no workspace.
  kWeightsIdle = 7,     // At that step, much of what optimizers hold has never had a gradient.
  kWeightsTrained = 8,  // That is not so, or no longer.
  // These two are never stored. The second gives a kMadeUpSize for both lines.
  kIntegerRead = 9,
  kSizeByIntegerRead = 10,
};

}  // namespace vramtrace
