#include "preload/cuda/driver.h"

#include <dlfcn.h>

#include "preload/base/modules.h"

namespace vramtrace::preload::cuda {

namespace {

constexpr std::string_view kDriverFile = "libcuda.so";

}  // namespace

Driver find_driver() {
  Driver found;
  for_each_module([&](const Module& module) {
    if (!module.file_name().starts_with(kDriverFile)) return false;
    module.load(found.version.function, "cuDriverGetVersion");
    module.load(found.device_count.function, "cuDeviceGetCount");
    module.load(found.device_name.function, "cuDeviceGetName");
    module.load(found.device_uuid.function, "cuDeviceGetUuid_v2");
    if (found.device_uuid.function == nullptr) {
      module.load(found.device_uuid.function, "cuDeviceGetUuid");
    }
    module.load(found.device_bus_id.function, "cuDeviceGetPCIBusId");
    module.load(found.device_memory.function, "cuDeviceTotalMem_v2");
    module.load(found.primary_state.function, "cuDevicePrimaryCtxGetState");
    module.load(found.current_context.function, "cuCtxGetCurrent");
    module.load(found.current_device.function, "cuCtxGetDevice");
    module.load(found.stream_context.function, "cuStreamGetCtx");
    module.load(found.stream_capture_status.function, "cuStreamIsCapturing");
    module.load(found.pointer_attribute.function, "cuPointerGetAttribute");
    module.load(found.device_pool.function, "cuDeviceGetMemPool");
    module.load(found.pool_attribute.function, "cuMemPoolGetAttribute");
    module.load(found.graph_memory.function, "cuDeviceGetGraphMemAttribute");
    module.load(found.device_attribute.function, "cuDeviceGetAttribute");
    module.load(found.graph_nodes.function, "cuGraphGetNodes");
    module.load(found.node_type.function, "cuGraphNodeGetType");
    module.load(found.allocation_node.function, "cuGraphMemAllocNodeGetParams");
    module.load(found.free_node.function, "cuGraphMemFreeNodeGetParams");
    return true;
  });
  return found;
}

void pin_driver() {
  const std::string path = find_module_path(kDriverFile);
  if (path.empty()) return;
  if (dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) == nullptr) dlerror();
}

}  // namespace vramtrace::preload::cuda
