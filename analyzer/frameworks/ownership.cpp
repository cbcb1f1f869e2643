#include "analyzer/frameworks/ownership.h"

#include <fnmatch.h>

#include <array>
#include <cctype>
#include <optional>

#include "analyzer/base/strings.h"
#include "proto/tensors.h"

namespace vramtrace {

namespace {

constexpr auto kNone = std::string_view::npos;

constexpr std::array<std::pair<std::string_view, std::string_view>, 15> kProducts = {{
    {"libnccl", "NCCL"},
    {"libcublas", "cuBLAS"},
    {"libcudnn", "cuDNN"},
    {"libcufft", "cuFFT"},
    {"libcurand", "cuRAND"},
    {"libcusolver", "cuSOLVER"},
    {"libcusparse", "cuSPARSE"},
    {"libcutensor", "cuTENSOR"},
    {"libcufile", "cuFile"},
    {"libnvshmem", "NVSHMEM"},
    {"libnvinfer", "TensorRT"},
    {"libnvjpeg", "nvJPEG"},
    {"libnpp", "NPP"},
    {"libnvcuvid", "NVDEC"},
    {"libnvoptix", "OptiX"},
}};

std::optional<std::string_view> within_packages(std::string_view path) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    const size_t at = path.rfind(folder);
    if (at != kNone) return path.substr(at + folder.size());
  }
  return std::nullopt;
}

// What follows ".../lib/python3.11/", or "python3.13t" or "python311.zip" there.
std::optional<std::string_view> within_standard_library(std::string_view path) {
  for (const std::string_view folder : {"/lib/python3", "/lib64/python3"}) {
    const size_t at = path.rfind(folder);
    if (at == kNone) continue;
    const size_t end = path.find_first_not_of("0123456789.dtzip", at + folder.size());
    if (end != kNone && path[end] == '/') return path.substr(end + 1);
  }
  return std::nullopt;
}

bool is_in_system_folder(std::string_view path) {
  return starts_with_any(path, {"/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/lib/",
                                "/usr/local/lib64/", "/nix/store/", "/cvmfs/", "/opt/rh/"});
}

bool is_in_conda_library_folder(std::string_view path) {
  const std::string_view folder = path.substr(0, path.size() - file_name(path).size());
  return folder.ends_with("/lib/") && contains_any(folder, {"conda", "mamba", "forge", "/envs/"});
}

bool is_cuda_source(std::string_view file) {
  const std::string_view name = file_name(file);
  if (contains_any(name, {".cudafe1.", ".stub.c", "tmpxft_"}) ||
      is_any(name, {"cuda_runtime.h", "cuda_runtime_api.h", "cuda_device_runtime_api.h"})) {
    return true;
  }
  const size_t include = file.rfind("/include/");
  if (include == kNone) return false;
  const std::string_view root = file.substr(0, include);
  return starts_with_any(file.substr(include + 9),
                         {"crt/", "thrust/", "cub/", "cccl/", "cuda/std/", "cuda/__"}) ||
         contains_any(root, {"/site-packages/nvidia/", "/targets/x86_64-linux", "/targets/sbsa-",
                             "/targets/aarch64-", "/usr/local/cuda"}) ||
         root.ends_with("/nvidia/cu13");
}

}  // namespace

Owner owner_of_python(std::string_view file, std::string_view source, bool from_command_line) {
  if (file.starts_with('<')) {
    const bool typed = starts_with_any(file, {"<stdin>", "<ipython-input-", "<python-input-"});
    return typed || (from_command_line && file == "<string>") ? Owner::kUser : Owner::kSystem;
  }
  if (is_inductors_file(file) || contains_any(file, {"/torchinductor_", "/torch_compile_cache/"}))
    return Owner::kPyTorch;
  // Our own package, wherever it lies.
  const std::string_view folder = file.substr(0, file.size() - file_name(file).size());
  if (folder.ends_with("/python/vramtrace/") || folder.ends_with("-packages/vramtrace/"))
    return Owner::kSystem;
  if (const auto inside = within_packages(file)) {
    return starts_with_any(*inside, {"torch/", "functorch/"}) ? Owner::kPyTorch : Owner::kPackage;
  }
  if (contains_any(file, {"/modules/transformers_modules/", "/torch/hub/"})) return Owner::kPackage;
  const bool is_system = within_standard_library(file) || is_console_script(file, source) ||
                         contains_any(file, {"/debugpy/", "/pydev/", "/pydevd/"});
  return is_system ? Owner::kSystem : Owner::kUser;
}

bool is_console_script(std::string_view file, std::string_view source) {
  const std::string_view name = file_name(file);
  if (!file.substr(0, file.size() - name.size()).ends_with("/bin/")) return false;
  return source.empty() ? !name.ends_with(".py") : source.starts_with("sys.exit(");
}

std::string_view package_of(std::string_view file) {
  const std::string_view inside = within_packages(file).value_or("");
  return inside.substr(0, inside.find_first_of("/."));
}

bool is_launcher(std::string_view package) {
  return is_any(
      package,
      {// They start ranks and workers.
       "torch", "accelerate", "deepspeed", "lightning", "lightning_fabric", "pytorch_lightning",
       "horovod", "mpi4py", "ray", "submitit", "torchx", "hydra", "hydra_plugins", "joblib", "dask",
       "distributed", "celery", "billiard", "composer", "colossalai", "multiprocess", "cloudpickle",
       // They run tests.
       "pytest", "_pytest", "xdist", "execnet", "nose", "nose2", "tox", "nox", "coverage", "absl",
       // They run notebooks, scripts and applications.
       "IPython", "ipykernel", "ipykernel_launcher", "jupyter_core", "papermill", "marimo",
       "google", "streamlit", "gradio", "uvicorn", "gunicorn", "hypercorn", "flask", "fastapi",
       "fire", "typer", "debugpy", "ipdb", "pudb", "memray", "scalene", "pyinstrument", "viztracer",
       "kernprof", "line_profiler", "wandb", "mlflow", "clearml", "kedro", "luigi", "snakemake",
       "airflow"});
}

Owner owner_of_library(std::string_view path) {
  const std::string_view name = file_name(path);
  if (!nvidia_product(path).empty() ||
      starts_with_any(name, {"libcuda.so", "libcudart.", "libcudart-", "libcupti", "libnvidia-",
                             "libnvrtc", "libnvJitLink", "libnvToolsExt"})) {
    return Owner::kCuda;
  }
  if (starts_with_any(name, {"libtorch.", "libtorch_", "libc10", "libcaffe2"})) {
    return Owner::kPyTorch;
  }
  // By name first: the loader may have reached conda's by way of site-packages/torch/../../..
  if (starts_with_any(name,
                      {"libpython3", "libc.so", "libc-2.", "libpthread", "libstdc++", "libgcc_s",
                       "libgomp", "libomp.", "libiomp", "libffi", "ld-linux", "linux-vdso"})) {
    return Owner::kSystem;
  }
  if (within_packages(path)) return Owner::kPackage;
  if (path.empty() || is_in_system_folder(path) || within_standard_library(path) ||
      is_any(name, {"python", "python3"}) || starts_with_any(name, {"python3.", "libvramtrace"})) {
    return Owner::kSystem;
  }
  return is_in_conda_library_folder(path) ? Owner::kPackage : Owner::kUser;
}

Owner owner_of_native(std::string_view file, std::string_view function) {
  if (contains_any(function, {"__device_stub_", "libcudart_static_", "__cudaLaunch", "__cudart",
                              "__cudaRegister", "__cudaUnregister", "__sti____cuda"}) ||
      is_cuda_source(file)) {
    return Owner::kCuda;
  }
  if (file.empty()) {
    if (is_runtime_call(function) || starts_with_any(function, {"cudart::", "thrust::", "cub::"})) {
      return Owner::kCuda;
    }
    const bool is_system = is_any(function, {"_start", "__libc_start_main", "__libc_csu_init"}) ||
                           starts_with_any(function, {"std::", "void std::"});
    return is_system ? Owner::kSystem : Owner::kUser;
  }
  if (contains_any(file, {"/include/ATen/", "/include/c10/", "/include/torch/"})) {
    return Owner::kPyTorch;
  }
  if (within_packages(file)) return Owner::kPackage;
  const bool is_system = starts_with_any(file, {"/usr/include/", "/usr/local/include/"}) ||
                         is_in_system_folder(file) || contains(file, "/include/c++/");
  return is_system ? Owner::kSystem : Owner::kUser;
}

std::string_view nvidia_product(std::string_view path) {
  const std::string_view name = file_name(path);
  for (const auto& [start, product] : kProducts) {
    if (name.starts_with(start)) return product;
  }
  return {};
}

bool path_matches(std::string glob, const std::string& path) {
  if (glob.starts_with("./")) glob.erase(0, 2);
  if (glob.ends_with('/')) glob.pop_back();
  return fnmatch(glob.c_str(), path.c_str(), FNM_LEADING_DIR) == 0 ||
         fnmatch(("*/" + glob).c_str(), path.c_str(), FNM_LEADING_DIR) == 0;
}

bool is_runtime_call(std::string_view function) {
  return function.size() > 4 && function.starts_with("cuda") &&
         std::isupper(static_cast<unsigned char>(function[4])) != 0 &&
         !function.starts_with("cudaError");  // The return type of a template.
}

std::string_view without_install_prefix(std::string_view file) {
  if (const auto inside = within_packages(file)) return *inside;
  return within_standard_library(file).value_or(file);
}

}  // namespace vramtrace
