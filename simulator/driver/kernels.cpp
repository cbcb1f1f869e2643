// Modules, libraries and launches. Code is never read: any kernel name is found, and a kernel only
// keeps its GPU busy.

#include <unistd.h>

#include <set>

#include "simulator/driver/cubin.h"
#include "simulator/driver/memory.h"
#include "simulator/driver/streams.h"

namespace vramtrace::simulator {
namespace {

// A launch blocks while its context has this many before it. NVIDIA documents no number.
constexpr uint64_t kQueueDepth = 1024;

// A CUmodule or a CUlibrary.
struct Module {
  uint32_t id;
  std::set<Context*> loaded_in;
  std::map<std::string, CUfunction> functions;
  std::map<std::string, size_t> global_bytes;
  std::map<std::pair<Context*, std::string>, CUdeviceptr> globals;
};
using Modules = Handles<Module, void*>;

// A CUfunction or a CUkernel: launches accept both.
struct Function {
  Module* module;
};
using Functions = Handles<Function, CUfunction>;

void* new_module(const void* image) {
  static uint32_t last_id = 0;
  return Modules::add({.id = ++last_id, .global_bytes = variables_of_cubin(image)});
}

// Loading is lazy: a context grows when it first uses a module, with no allocation call.
void load(Module& module, Context& context) {
  if (module.loaded_in.contains(&context)) return;
  context.device->charge(Kind::kModules, 0, settings().module_bytes);
  module.loaded_in.insert(&context);
  Call::afterwards(
      [&context, id = module.id] { announce(ResourceEvent::kModuleLoaded, &context, id); });
}

void unload(Module& module, Context& context) {
  if (!module.loaded_in.erase(&context)) return;
  context.device->charge(Kind::kModules, 0, -settings().module_bytes);
  std::erase_if(module.globals, [&](const auto& entry) {
    if (entry.first.first != &context) return false;
    free_block(block_at(entry.second));
    return true;
  });
}

CUresult remove_module(void* handle) {
  return api([&] {
    Module& module = Modules::get(handle);
    while (!module.loaded_in.empty()) unload(module, **module.loaded_in.begin());
    for (const auto& [name, function] : module.functions) Functions::remove(function);
    Modules::remove(handle);
  });
}

template <class Handle>
CUresult find_function(Handle* out, void* handle, const char* name) {
  return api([&] {
    require(out && name);
    Module& module = Modules::get(handle);
    CUfunction& function = module.functions[name];
    if (!function) function = Functions::add({&module});
    *out = reinterpret_cast<Handle>(function);
  });
}

// CUB wants one of the architectures that the program was built for. Builds have the first of each
// generation, and 7.5, which is the oldest that CUDA 13 knows.
int architecture() {
  const auto capability = static_cast<int>(settings().capability);
  return capability == 75 ? capability : capability / 10 * 10;
}

int limit(CUdevice_attribute attribute) { return device_attribute(devices()[0], attribute); }

int function_attribute(CUfunction_attribute attribute) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return limit(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return limit(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return 32;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return architecture();
    default:
      return 0;
  }
}

CUresult launch(CUfunction function, const CUlaunchConfig& shape) {
  return api([&] {
    static const uint64_t most_threads = limit(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    static const unsigned most_rows = limit(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
    Context& context = current_context();
    Stream& stream = find_stream(shape.hStream);
    require(stream.context == &context, CUDA_ERROR_INVALID_HANDLE);
    const Function& kernel = Functions::get(function);
    const uint64_t threads = uint64_t{shape.blockDimX} * shape.blockDimY * shape.blockDimZ;
    require(threads > 0 && threads <= most_threads && shape.gridDimX && shape.gridDimY &&
            shape.gridDimZ && std::max(shape.gridDimY, shape.gridDimZ) <= most_rows);
    load(*kernel.module, context);
    submit(stream, run_kernel);
    const uint64_t queue_ns = kQueueDepth * settings().kernel_ns;
    if (context.state.done_at > now_ns() + queue_ns)
      Call::wait_until(context.state.done_at - queue_ns);
  });
}

}  // namespace

void release_modules(Context& context) {
  for (auto& [handle, module] : Modules::all()) unload(*module, context);
}

CUresult declare_global(CUlibrary library, const char* name, size_t bytes) {
  return api([&] { Modules::get(library).global_bytes[name] = bytes; });
}

extern "C" {

CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  return api([&] {
    require(out && image);
    Context& context = current_context();
    void* module = new_module(image);
    try {
      load(Modules::get(module), context);
    } catch (const Failure&) {
      Modules::remove(module);
      throw;
    }
    *out = static_cast<CUmodule>(module);
  });
}
CUresult cuModuleLoadDataEx(CUmodule* out, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(out, image);
}
CUresult cuModuleLoadFatBinary(CUmodule* out, const void* image) {
  return cuModuleLoadData(out, image);
}
CUresult cuModuleLoad(CUmodule* out, const char* path) {
  return path && access(path, R_OK) != 0 ? CUDA_ERROR_FILE_NOT_FOUND : cuModuleLoadData(out, path);
}
CUresult cuModuleUnload(CUmodule module) { return remove_module(module); }
CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) {
  return find_function(out, module, name);
}
CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode* mode) {
  return api([&] { output(mode) = CU_MODULE_LAZY_LOADING; });
}

CUresult cuLibraryLoadData(CUlibrary* out, const void* image, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  return api([&] {
    require(out && image);
    *out = static_cast<CUlibrary>(new_module(image));
  });
}
CUresult cuLibraryUnload(CUlibrary library) { return remove_module(library); }
CUresult cuLibraryGetKernel(CUkernel* out, CUlibrary library, const char* name) {
  return find_function(out, library, name);
}

CUresult cuKernelGetFunction(CUfunction* out, CUkernel kernel) {
  return api([&] {
    const auto function = reinterpret_cast<CUfunction>(kernel);
    load(*Functions::get(function).module, current_context());
    output(out) = function;
  });
}

CUresult cuLibraryGetGlobal(CUdeviceptr* out, size_t* bytes, CUlibrary library, const char* name) {
  return api([&] {
    Module& module = Modules::get(library);
    require(name && module.global_bytes.contains(name), CUDA_ERROR_NOT_FOUND);
    Context& context = current_context();
    load(module, context);
    const size_t size = module.global_bytes[name];
    if (!module.globals.contains({&context, name})) {
      module.globals[{&context, name}] =
          add_block({take_addresses(size), size, Kind::kModules, context.device}).base;
    }
    put(out, module.globals[{&context, name}]);
    put(bytes, size);
  });
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr* out, size_t* bytes, CUmodule module, const char* name) {
  return cuLibraryGetGlobal(out, bytes, reinterpret_cast<CUlibrary>(module), name);
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return api([&] {
    load(*Functions::get(function).module, current_context());
    output(value) = function_attribute(attribute);
  });
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel kernel,
                              CUdevice ordinal) {
  return api([&] {
    device(ordinal);
    Functions::get(reinterpret_cast<CUfunction>(kernel));
    output(value) = function_attribute(attribute);
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, CUfunction function, int threads,
                                                     size_t) {
  return api([&] {
    load(*Functions::get(function).module, current_context());
    require(threads > 0);
    output(count) = std::min(limit(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / threads,
                             limit(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR));
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void**, void**) {
  return launch(function, {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream});
}
CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared, CUstream stream, void**) {
  return launch(function, {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream});
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* shape, CUfunction function, void**, void**) {
  return shape ? launch(function, *shape) : CUDA_ERROR_INVALID_VALUE;
}

}  // extern "C"
}  // namespace vramtrace::simulator
