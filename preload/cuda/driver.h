// The driver calls that the recorder makes itself. All are queries: none initialises CUDA, creates
// a context, takes memory or waits.
#pragma once

#include "preload/cuda/api.h"

namespace vramtrace::preload::cuda {

// A call that this driver lacks fails like any other.
template <typename Function>
struct Query {
  Function function = nullptr;

  // Returns whether the call succeeded.
  template <typename... Args>
  bool operator()(Args... args) const {
    return function != nullptr && function(args...) == CUDA_SUCCESS;
  }
};

struct Driver {
  Query<PFN_cuDriverGetVersion_v2020> version;
  Query<PFN_cuDeviceGetCount_v2000> device_count;
  Query<PFN_cuDeviceGetName_v2000> device_name;
  Query<PFN_cuDeviceGetUuid_v11040> device_uuid;
  Query<PFN_cuDeviceGetPCIBusId_v4010> device_bus_id;
  Query<PFN_cuDeviceTotalMem_v3020> device_memory;
  Query<PFN_cuDevicePrimaryCtxGetState_v7000> primary_state;
  Query<PFN_cuCtxGetCurrent_v4000> current_context;
  Query<PFN_cuCtxGetDevice_v2000> current_device;
  Query<PFN_cuStreamGetCtx_v9020> stream_context;
  Query<PFN_cuStreamIsCapturing_v10000> stream_capture_status;
  Query<PFN_cuPointerGetAttribute_v4000> pointer_attribute;
  Query<PFN_cuDeviceGetMemPool_v11020> device_pool;
  Query<PFN_cuMemPoolGetAttribute_v11020> pool_attribute;
  Query<PFN_cuDeviceGetGraphMemAttribute_v11040> graph_memory;
  Query<PFN_cuDeviceGetAttribute_v2000> device_attribute;
  Query<PFN_cuGraphGetNodes_v10000> graph_nodes;
  Query<PFN_cuGraphNodeGetType_v10000> node_type;
  Query<PFN_cuGraphMemAllocNodeGetParams_v11040> allocation_node;
  Query<PFN_cuGraphMemFreeNodeGetParams_v11040> free_node;
};

// Set once, before tracking begins.
inline constinit Driver driver;

// The queries of the driver that the job has loaded, if any.
Driver find_driver();

// Keeps that driver from being unloaded under the recorder.
void pin_driver();

}  // namespace vramtrace::preload::cuda
