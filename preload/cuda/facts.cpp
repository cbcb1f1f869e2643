#include "preload/cuda/facts.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <string>

#include "preload/base/files.h"
#include "preload/base/modules.h"
#include "preload/cuda/driver.h"
#include "preload/cuda/nvml.h"
#include "preload/frameworks/libraries.h"
#include "preload/stacks/capture.h"
#include "preload/stacks/python_hash.h"
#include "preload/writer/trace.h"

namespace vramtrace::preload::cuda {

namespace {

// Never the whole environment, which holds secrets.
constexpr std::array kAllowedVariables = {
    // Which GPUs, and how CUDA treats them.
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES", "CUDA_MODULE_LOADING",
    "CUDA_LAUNCH_BLOCKING", "CUBLAS_WORKSPACE_CONFIG", "NCCL_BUFFSIZE", "NCCL_CUMEM_ENABLE",
    // Allocators.
    "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "XLA_PYTHON_CLIENT_PREALLOCATE", "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_ALLOCATOR", "TF_FORCE_GPU_ALLOW_GROWTH", "TF_GPU_ALLOCATOR",
    "CUPY_GPU_MEMORY_LIMIT",
    // Ranks.
    "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK",
    "TORCHELASTIC_RESTART_COUNT", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
    "OMPI_COMM_WORLD_SIZE", "PMI_RANK", "PMI_SIZE", "PMIX_RANK", "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "SLURM_JOB_ID", "SLURM_PROCID",
    "SLURM_LOCALID", "SLURM_NTASKS", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"};

constinit std::atomic<int> visible_gpus = 0;

void write_fact(const std::string& name, const std::string& value) {
  trace::write_record(record::encode(record::Fact{name, value}));
}

std::string format_uuid(const CUuuid& uuid) {
  std::string text = "GPU";
  for (int at = 0; at < 16; ++at) {
    if (at == 0 || at == 4 || at == 6 || at == 8 || at == 10) text += '-';
    for (const int shift : {4, 0}) text += "0123456789abcdef"[uuid.bytes[at] >> shift & 0xF];
  }
  return text;
}

record::Gpu describe_gpu(int device) {
  record::Gpu gpu = {.device = static_cast<uint32_t>(device)};
  std::array<char, 256> name = {};
  std::array<char, 32> bus_id = {};
  CUuuid uuid = {};
  size_t total = 0;
  if (driver.device_name(name.data(), int{name.size() - 1}, device)) gpu.name = name.data();
  if (driver.device_uuid(&uuid, device)) gpu.uuid = format_uuid(uuid);
  if (driver.device_memory(&total, device)) gpu.total_bytes = total;
  if (int integrated = 0;
      driver.device_attribute(&integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, device))
    gpu.integrated = integrated != 0;
  driver.device_bus_id(bus_id.data(), int{bus_id.size() - 1}, device);
  nvml::attach(gpu, bus_id.data());
  return gpu;
}

std::string pytorch_version() {
  std::string folder;
  for_each_module([&](const Module& module) {
    folder = frameworks::torch_folder_of(module.path());
    return !folder.empty();
  });
  if (folder.empty()) return "";
  const std::string text = read_file_start(folder + "/version.py", 4096);
  const size_t begin = text.find_first_of("'\"", text.find("__version__ ="));
  if (begin == std::string::npos) return "";
  return text.substr(begin + 1, text.find_first_of("'\"", begin + 1) - begin - 1);
}

}  // namespace

void write_environment_facts() {
  write_fact("recorder", VRAMTRACE_VERSION);
  for (const char* name : kAllowedVariables) {
    if (const char* value = std::getenv(name)) write_fact(std::string("env:") + name, value);
  }
}

void write_final_facts() {
  if (const char* value = std::getenv("CUDA_VISIBLE_DEVICES")) {
    write_fact("exit-env:CUDA_VISIBLE_DEVICES", value);
  }
}

void note_assignment(std::string_view variable) {
  static constinit std::atomic<StackId> last = 0;
  if (variable != "CUDA_VISIBLE_DEVICES") return;
  const StackId stack = capture_stack(NativeFrames::kWithoutPythonLine).id;
  if (last.exchange(stack) != stack && trace::records_have_room()) {
    trace::write_record(record::encode(record::VisibleDevicesChange{stack}));
  }
}

void write_gpus() {
  if (int version = 0; driver.version(&version)) {
    write_fact("cuda-driver",
               std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10));
  }
  if (const std::string version = nvml::driver_version(); !version.empty())
    write_fact("driver", version);
  if (!nvml::is_loaded()) {
    trace::note(
        "NVML (libnvidia-ml.so.1) is missing, so context sizes and unattributed memory are "
        "unknown, and GPUs go by their CUDA ordinals");
  }
  int count = 0;
  driver.device_count(&count);
  count = std::min<int>(count, format::kMaxDevices);
  for (int device = 0; device < count; ++device)
    trace::write_record(record::encode(describe_gpu(device)));
  visible_gpus = count;
}

int gpu_count() { return visible_gpus; }

void write_library_facts() {
  python::look_for_interpreter();
  python::watch_code_objects();
  if (const python::Interpreter* interpreter = python::interpreter()) {
    write_fact("python", interpreter->version);
    if (!interpreter->supported) {
      trace::warn(
          "this build of Python " + interpreter->version +
          " cannot be read (CPython 3.8 to 3.14 with the GIL can), so stacks are native only");
    }
  }
  if (const std::string version = pytorch_version(); !version.empty())
    write_fact("pytorch", version);
  const std::string runtime = find_module_path("libcudart");
  if (const size_t suffix = runtime.rfind(".so."); suffix != std::string::npos) {
    write_fact("cuda-runtime", runtime.substr(suffix + 4));
  }
}

}  // namespace vramtrace::preload::cuda
