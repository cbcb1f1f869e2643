// The calls that nvcc generates to register and launch kernels. Registration comes from static
// constructors and must not touch the driver; an image is loaded when something in it is first
// used.

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "simulator/runtime/runtime.h"

namespace vramtrace::simulator {
namespace {

struct Image {
  void* data;  // nvcc's code takes the handle for a pointer to this.
  CUlibrary library = nullptr;
  std::vector<const void*> entries;
};

// A __global__ function or a __device__ variable, under its address on the host.
struct Entry {
  Image* image;
  const char* name;
  size_t bytes = 0;
  CUkernel kernel = nullptr;
};

struct Registry {
  std::mutex mutex;
  std::unordered_map<const void*, Entry> entries;
};
Registry& registry() { return immortal<Registry>(); }

void enrol(void** handle, const void* key, const char* name, size_t bytes) {
  const std::lock_guard lock(registry().mutex);
  Image* image = as<Image>(handle);
  if (registry().entries.emplace(key, Entry{image, name, bytes}).second) {
    image->entries.push_back(key);
  }
}

CUresult load(Image& image) {
  if (image.library) return CUDA_SUCCESS;
  return driver().cuLibraryLoadData(&image.library, image.data, nullptr, nullptr, 0, nullptr,
                                    nullptr, 0);
}

// <<<...>>> pushes this and the kernel's stub pops it. Evaluating the arguments may launch too.
struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared;
  cudaStream_t stream;
  Configuration* below;
};
thread_local Configuration* configuration = nullptr;

template <class Body>
cudaError_t with_kernel(const void* function, Body body) {
  return with_context([&](const DriverApi& cu) -> int {
    CUfunction kernel = nullptr;
    if (!function) return cudaErrorInvalidDeviceFunction;
    if (CUresult error = find_kernel(function, &kernel)) return error;
    return body(cu, kernel);
  });
}

int launch_result(CUresult result) {
  return result == CUDA_ERROR_INVALID_VALUE ? int{cudaErrorInvalidConfiguration} : int{result};
}

}  // namespace

CUresult find_kernel(const void* function, CUfunction* kernel) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().entries.find(function);
  if (found == registry().entries.end()) {
    *kernel = static_cast<CUfunction>(const_cast<void*>(function));
    return CUDA_SUCCESS;
  }
  Entry& entry = found->second;
  if (!entry.kernel) {
    if (CUresult error = load(*entry.image)) return error;
    driver().cuLibraryGetKernel(&entry.kernel, entry.image->library, entry.name);
  }
  *kernel = as<CUfunc_st>(entry.kernel);
  return CUDA_SUCCESS;
}

CUresult find_symbol(const void* symbol, CUdeviceptr* base, size_t* bytes) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().entries.find(symbol);
  if (found == registry().entries.end() || found->second.bytes == 0) {
    return static_cast<CUresult>(cudaErrorInvalidSymbol);
  }
  const Entry& entry = found->second;
  if (CUresult error = load(*entry.image)) return error;
  driver().private_api->declare_global(entry.image->library, entry.name, entry.bytes);
  return driver().cuLibraryGetGlobal(base, bytes, entry.image->library, entry.name);
}

extern "C" {

void** __cudaRegisterFatBinary(void* data) { return &(new Image{data})->data; }

void __cudaUnregisterFatBinary(void** handle) {
  const Image* image = as<Image>(handle);
  // Another thread may have held the lock when this process was forked.
  const std::unique_lock lock(registry().mutex, std::try_to_lock);
  if (!lock) return;
  for (const void* key : image->entries) registry().entries.erase(key);
  if (image->library && initialise() == CUDA_SUCCESS) driver().cuLibraryUnload(image->library);
  delete image;
}

void __cudaRegisterFunction(void** handle, const char* function, char*, const char* name) {
  enrol(handle, function, name, 0);
}
void __cudaRegisterVar(void** handle, char* variable, char*, const char* name, int, size_t bytes) {
  enrol(handle, variable, name, bytes);
}
void __cudaRegisterManagedVar(void**, void** variable, char*, const char*, int, size_t bytes) {
  *variable = std::calloc(1, bytes);
}
char __cudaInitModule(void**) { return 1; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configuration = new Configuration{grid, block, shared, stream, configuration};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void* stream) {
  const Configuration* top = configuration;
  if (!top) return finish(cudaErrorMissingConfiguration);
  *grid = top->grid;
  *block = top->block;
  *shared = top->shared;
  *static_cast<cudaStream_t*>(stream) = top->stream;
  configuration = top->below;
  delete top;
  return cudaSuccess;
}

cudaError_t cudaGetKernel(cudaKernel_t* out, const void* function) {
  return with_driver([&](const DriverApi&) { return find_kernel(function, as<CUfunction>(out)); });
}
cudaError_t __cudaGetKernel(cudaKernel_t* out, const void* function) {
  return cudaGetKernel(out, function);
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* out, const void* function) {
  return with_kernel(function, [&](const DriverApi& cu, CUfunction kernel) {
    return cu.cuKernelGetFunction(out, as<CUkern_st>(kernel));
  });
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t stream) {
  return with_kernel(function, [&](const DriverApi& cu, CUfunction kernel) {
    return launch_result(cu.cuLaunchKernel(kernel, grid.x, grid.y, grid.z, block.x, block.y,
                                           block.z, shared, stream, arguments, nullptr));
  });
}
cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block,
                                        void** arguments, size_t shared, cudaStream_t stream) {
  return with_kernel(function, [&](const DriverApi& cu, CUfunction kernel) {
    return launch_result(cu.cuLaunchCooperativeKernel(kernel, grid.x, grid.y, grid.z, block.x,
                                                      block.y, block.z, shared, stream, arguments));
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* request, const void* function,
                                void** arguments) {
  if (!request) return finish(cudaErrorInvalidValue);
  const auto& [grid, block, shared, stream, attributes, count] = *request;
  const CUlaunchConfig shape = {grid.x,
                                grid.y,
                                grid.z,
                                block.x,
                                block.y,
                                block.z,
                                unsigned(shared),
                                stream,
                                as<CUlaunchAttribute>(attributes),
                                count};
  return with_kernel(function, [&](const DriverApi& cu, CUfunction kernel) {
    return launch_result(cu.cuLaunchKernelEx(&shape, kernel, arguments, nullptr));
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* out, const void* function) {
  if (!out) return finish(cudaErrorInvalidValue);
  // The struct has grown over the releases, so only what all of them have is cleared.
  std::memset(out, 0, offsetof(cudaFuncAttributes, clusterDimMustBeSet));
  return with_kernel(function, [&](const DriverApi& cu, CUfunction kernel) {
    cu.cuFuncGetAttribute(&out->numRegs, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel);
    cu.cuFuncGetAttribute(&out->ptxVersion, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel);
    cu.cuFuncGetAttribute(&out->binaryVersion, CU_FUNC_ATTRIBUTE_BINARY_VERSION, kernel);
    cu.cuFuncGetAttribute(&out->maxDynamicSharedSizeBytes,
                          CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel);
    return cu.cuFuncGetAttribute(&out->maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                                 kernel);
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* count, const void* function,
                                                          int threads, size_t shared) {
  return with_kernel(function, [&](const DriverApi& cu, CUfunction kernel) {
    return cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(count, kernel, threads, shared);
  });
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* count, const void* function,
                                                                   int threads, size_t shared,
                                                                   unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(count, function, threads, shared);
}

cudaError_t cudaGetSymbolAddress(void** out, const void* symbol) {
  return with_context([&](auto&) { return find_symbol(symbol, as<CUdeviceptr>(out), nullptr); });
}
cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return with_context([&](auto&) { return find_symbol(symbol, nullptr, bytes); });
}

}  // extern "C"
}  // namespace vramtrace::simulator
