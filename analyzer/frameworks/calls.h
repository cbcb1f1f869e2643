// The library calls that findings ask about, by file and function together.
#pragma once

#include <string_view>

#include "analyzer/symbols/site.h"
#include "proto/event.h"

namespace vramtrace {

enum class Call {
  kModel,  // The call of a torch.nn.Module.
  kDataParallel,
  kLoad,       // Of a checkpoint, onto the GPUs that it came from.
  kStateLoad,  // Likewise, or onto the GPU that the caller names.
  kMove,       // Of a model, to another device or dtype.
  kOptimizerSetUp,
  kOptimizerOnAllTensors,  // With foreach=True, the default on a GPU.
  kCheckpointing,
  kCustomFunction,  // It runs with gradients off, and saves tensors all the same.
  kSharding,
  kCompiledCode,
  kTensorPrinting,
  kTrainingLoop,  // Of a library's.
  kCollectiveOnCurrentDevice,
  kSetDevice,
  kDeviceScope,
  kSynchronize,
  kFreeMemoryQuery,
  kStreamQuery,
  kAvailabilityQuery,
  kDeviceCountQuery,
  kCudaStartUp,
  kLoaderWorker,
  kImportOfMain,  // In a spawned process.
  kNotebookCleanUp,
  kFinalizer,  // A weakref.finalize, by which Numba frees an array.
  kFinalizersAtExit,
  kTestRunner,
  kComprehension,     // It has a frame of its own up to Python 3.11.
  kConvolutionTrial,  // PyTorch asks for the workspace of the fastest plan, and then for less.
};

bool is_call(const Site& site, Call call);
bool passes_through(const Sites& sites, Call call);

// Whether the caller asks if there is a GPU, and may be content with "no". `api` is its CUDA call.
bool only_asks_for_gpu(const Sites& sites, std::string_view api);

// The function of torch.cuda that asks about the current device unless it is given one, or null.
const char* device_query_in(const Sites& sites);

// Whether a library waits for the GPU here by design, as FSDP does to limit its all-gathers.
bool is_deliberate_wait(const Sites& sites);

// The CUDA call that frees what `api` took.
const char* release_call_for(Memory memory, std::string_view api);

inline bool is_nccl_call(std::string_view api) { return api.starts_with("nccl"); }

// What the driver wanted memory for in a call that names no size, such as "a module".
std::string memory_wanted_by(std::string_view api);

// A pure decorator of PyTorch's, which says nothing of what was called.
bool is_decorator(const Site& site);

// A line of any library's that passes its own call on, and says nothing of what memory is for.
bool is_wrapper(const Site& site);

}  // namespace vramtrace
