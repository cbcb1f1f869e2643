#include "analyzer/frameworks/calls.h"

#include <algorithm>
#include <string_view>

#include "analyzer/base/strings.h"

namespace vramtrace {

namespace {

struct CallRow {
  Call call;
  std::string_view file;      // A part of the path.
  std::string_view function;  // Any, when it is empty. A last * stands for the rest of a name.

  bool has_function(std::string_view name) const {
    if (function.ends_with('*')) return name.starts_with(function.substr(0, function.size() - 1));
    return function.empty() || function == name;
  }
};

constexpr CallRow kCalls[] = {
    {Call::kModel, "/torch/nn/modules/module.py", "_call_impl"},
    {Call::kModel, "/torch/nn/modules/module.py", "_wrapped_call_impl"},
    {Call::kModel, "/torch/nn/modules/module.py", "__call__"},
    {Call::kDataParallel, "/torch/nn/parallel/data_parallel.py"},
    {Call::kLoad, "/torch/serialization.py", "load"},
    {Call::kLoad, "/torch/jit/_serialization.py", "load"},
    {Call::kLoad, "/torch/storage.py", "_load_from_bytes"},
    {Call::kStateLoad, "/torch/serialization.py", "load"},
    {Call::kStateLoad, "/safetensors/torch.py", "load_file"},
    {Call::kMove, "/torch/nn/modules/module.py", "_apply"},
    {Call::kOptimizerSetUp, "/torch/optim/", "_init_group"},
    {Call::kOptimizerOnAllTensors, "/torch/optim/", "_multi_tensor_*"},
    {Call::kCheckpointing, "/torch/utils/checkpoint.py"},
    {Call::kCustomFunction, "/torch/autograd/function.py", "apply"},
    {Call::kSharding, "/torch/distributed/fsdp/"},
    {Call::kSharding, "/deepspeed/runtime/"},
    {Call::kCompiledCode, "/torch/_inductor/"},
    {Call::kTensorPrinting, "/torch/_tensor_str.py"},
    {Call::kTrainingLoop, "/transformers/trainer.py", "training_step"},
    {Call::kTrainingLoop, "/loops/training_epoch_loop.py"},
    {Call::kCollectiveOnCurrentDevice, "/torch/distributed/", "barrier"},
    {Call::kCollectiveOnCurrentDevice, "/torch/distributed/", "init_process_group"},
    {Call::kCollectiveOnCurrentDevice, "/torch/distributed/", "all_gather_object"},
    {Call::kCollectiveOnCurrentDevice, "/torch/distributed/", "gather_object"},
    {Call::kCollectiveOnCurrentDevice, "/torch/distributed/", "broadcast_object_list"},
    {Call::kCollectiveOnCurrentDevice, "/torch/distributed/", "scatter_object_list"},
    {Call::kSetDevice, "/torch/cuda/", "set_device"},
    {Call::kSetDevice, "/torch/accelerator/", "set_device_index"},
    {Call::kDeviceScope, "/torch/cuda/__init__.py", "__enter__"},
    {Call::kSynchronize, "/torch/cuda/", "synchronize"},
    {Call::kSynchronize, "/torch/accelerator/", "synchronize"},
    {Call::kFreeMemoryQuery, "/torch/cuda/", "mem_get_info"},
    {Call::kStreamQuery, "/torch/cuda/", "current_stream"},
    {Call::kStreamQuery, "/torch/accelerator/", "current_stream"},
    {Call::kAvailabilityQuery, "/torch/cuda/", "is_available"},
    {Call::kDeviceCountQuery, "/torch/cuda/", "device_count"},
    {Call::kCudaStartUp, "/torch/cuda/", "_lazy_init"},
    {Call::kLoaderWorker, "/torch/utils/data/", "_worker_loop"},
    {Call::kImportOfMain, "/multiprocessing/spawn.py", "_fixup_main_from_path"},
    {Call::kImportOfMain, "/multiprocessing/spawn.py", "_fixup_main_from_name"},
    {Call::kNotebookCleanUp, "/IPython/", "atexit_operations"},
    {Call::kFinalizer, "/weakref.py", "__call__"},
    {Call::kFinalizersAtExit, "/weakref.py", "_exitfunc"},
    {Call::kTestRunner, "/_pytest/python.py", "pytest_pyfunc_call"},
    {Call::kTestRunner, "/unittest/case.py"},
    {Call::kComprehension, "", "<listcomp>"},
    {Call::kComprehension, "", "<dictcomp>"},
    {Call::kComprehension, "", "<setcomp>"},
};

}  // namespace

bool is_call(const Site& site, Call call) {
  if (!site.is_python) {
    return call == Call::kConvolutionTrial && contains(site.function, "cudnn_convolution");
  }
  return std::ranges::any_of(kCalls, [&](const CallRow& row) {
    return row.call == call && row.has_function(site.function) && contains(site.file, row.file);
  });
}

bool passes_through(const Sites& sites, Call call) {
  return std::ranges::any_of(sites, [&](const Site* site) { return is_call(*site, call); });
}

bool only_asks_for_gpu(const Sites& sites, std::string_view api) {
  return !passes_through(sites, Call::kCudaStartUp) &&
         (passes_through(sites, Call::kAvailabilityQuery) ||
          passes_through(sites, Call::kDeviceCountQuery) ||
          is_any(api, {"cuInit", "cudaGetDeviceCount"}));
}

const char* device_query_in(const Sites& sites) {
  if (passes_through(sites, Call::kSynchronize)) return "synchronize";
  if (passes_through(sites, Call::kFreeMemoryQuery)) return "mem_get_info";
  return passes_through(sites, Call::kStreamQuery) ? "current_stream" : nullptr;
}

bool is_deliberate_wait(const Sites& sites) {
  const auto waiter = std::ranges::find_if(sites, [](const Site* site) {
    return site->is_python &&
           !contains_any(site->file, {"/torch/cuda/", "/deepspeed/accelerator/"});
  });
  return waiter != sites.end() &&
         contains_any((*waiter)->file, {"/torch/distributed/fsdp/", "/deepspeed/runtime/",
                                        "/accelerate/utils/modeling.py"});
}

const char* release_call_for(Memory memory, std::string_view api) {
  if (memory == Memory::kPooled) return "cudaFreeAsync";
  if (contains(api, "Register")) return "cudaHostUnregister";
  if (memory == Memory::kPinned) return "cudaFreeHost";
  if (contains(api, "Array")) return "cudaFreeArray";
  if (api == "cuMemCreate") return "cuMemUnmap and cuMemRelease";
  return api.starts_with("cuMem") ? "cuMemFree" : "cudaFree";
}

std::string memory_wanted_by(std::string_view api) {
  constexpr std::pair<std::string_view, const char*> kWants[] = {
      {"Graph", "a graph"},          {"Launch", "a kernel's code or stacks"},
      {"StreamCreate", "a stream"},  {"EventCreate", "an event"},
      {"SetLimit", "the new limit"}, {"MemMap", "a mapping"},
      {"SetAccess", "a mapping"},    {"Module", "a module"},
      {"Library", "a module"},       {"Kernel", "a module"},
      {"Func", "a module"},          {"Occupancy", "a module"}};
  for (const auto& [part, thing] : kWants) {
    if (contains(api, part)) return thing;
  }
  return "what " + std::string(api) + " needed";
}

bool is_decorator(const Site& site) {
  return is_any(site.function, {"inner", "wrapper", "decorate_context", "_fn"});
}

bool is_wrapper(const Site& site) {
  return is_decorator(site) ||
         (contains(site.source, "*args") && contains(site.source, "**kwargs"));
}

}  // namespace vramtrace
