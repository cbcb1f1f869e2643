// Streams, events, capture and graphs.

#include <bit>

#include "simulator/runtime/runtime.h"

namespace vramtrace::simulator {

extern "C" {

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* out, unsigned flags, int priority) {
  return FORWARD(cuStreamCreateWithPriority(out, flags, priority));
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* out, unsigned flags) {
  return FORWARD(cuStreamCreateWithPriority(out, flags, 0));
}
cudaError_t cudaStreamCreate(cudaStream_t* out) {
  return FORWARD(cuStreamCreateWithPriority(out, 0, 0));
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return FORWARD(cuStreamDestroy(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return FORWARD(cuStreamQuery(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return FORWARD(cuStreamSynchronize(stream));
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return FORWARD(cuStreamWaitEvent(stream, event, flags));
}
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return FORWARD(cuStreamGetPriority(stream, priority));
}
cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return FORWARD(cuStreamGetFlags(stream, flags));
}
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  return FORWARD(cuStreamGetId(stream, id));
}
cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return FORWARD(cuStreamGetDevice(stream, device));
}
cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                                  unsigned flags) {
  // NOLINTNEXTLINE(bugprone-casting-through-void): only the names of the status enums differ.
  const auto for_driver = reinterpret_cast<CUstreamCallback>(reinterpret_cast<void*>(callback));
  return FORWARD(cuStreamAddCallback(stream, for_driver, data, flags));
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return FORWARD(cuLaunchHostFunc(stream, function, data));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* out, unsigned flags) {
  return FORWARD(cuEventCreate(out, flags));
}
cudaError_t cudaEventCreate(cudaEvent_t* out) { return FORWARD(cuEventCreate(out, 0)); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return FORWARD(cuEventDestroy(event)); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return FORWARD(cuEventRecord(event, stream));
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return FORWARD(cuEventRecordWithFlags(event, stream, flags));
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return FORWARD_WITHOUT_CONTEXT(cuEventQuery(event));
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return FORWARD_WITHOUT_CONTEXT(cuEventSynchronize(event));
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return FORWARD(cuEventElapsedTime(milliseconds, start, end));
}
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  return FORWARD(cuIpcGetEventHandle(as<CUipcEventHandle>(handle), event));
}
cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* out, cudaIpcEventHandle_t handle) {
  return FORWARD(cuIpcOpenEventHandle(out, std::bit_cast<CUipcEventHandle>(handle)));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return FORWARD(cuThreadExchangeStreamCaptureMode(as<CUstreamCaptureMode>(mode)));
}
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return FORWARD(cuStreamBeginCapture(stream, static_cast<CUstreamCaptureMode>(mode)));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return FORWARD(cuStreamEndCapture(stream, graph));
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return FORWARD(cuStreamIsCapturing(stream, as<CUstreamCaptureStatus>(status)));
}

cudaError_t cudaGraphCreate(cudaGraph_t* out, unsigned flags) {
  return FORWARD(cuGraphCreate(out, flags));
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return FORWARD(cuGraphDestroy(graph)); }
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return FORWARD(cuGraphGetNodes(graph, nodes, count));
}
cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t* out, cudaGraph_t graph,
                                  const cudaGraphNode_t* dependencies, size_t count) {
  return FORWARD(cuGraphAddEmptyNode(out, graph, dependencies, count));
}
cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* out, cudaGraph_t graph,
                                   const cudaGraphNode_t* dependencies, size_t count,
                                   const cudaKernelNodeParams* request) {
  return with_context([&](const DriverApi& cu) {
    if (!request) return CUDA_ERROR_INVALID_VALUE;
    const auto& [function, grid, block, shared, arguments, extra] = *request;
    CUDA_KERNEL_NODE_PARAMS node = {nullptr, grid.x,  grid.y, grid.z,    block.x,
                                    block.y, block.z, shared, arguments, extra};
    const CUresult error = find_kernel(function, &node.func);
    return error ? error : cu.cuGraphAddKernelNode(out, graph, dependencies, count, &node);
  });
}
cudaError_t cudaGraphAddMemAllocNode(cudaGraphNode_t* out, cudaGraph_t graph,
                                     const cudaGraphNode_t* dependencies, size_t count,
                                     cudaMemAllocNodeParams* request) {
  static_assert(sizeof *request == sizeof(CUDA_MEM_ALLOC_NODE_PARAMS));
  return FORWARD(cuGraphAddMemAllocNode(out, graph, dependencies, count,
                                        as<CUDA_MEM_ALLOC_NODE_PARAMS>(request)));
}
cudaError_t cudaGraphAddMemFreeNode(cudaGraphNode_t* out, cudaGraph_t graph,
                                    const cudaGraphNode_t* dependencies, size_t count,
                                    void* pointer) {
  return FORWARD(cuGraphAddMemFreeNode(out, graph, dependencies, count, address(pointer)));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* out, cudaGraph_t graph,
                                          unsigned long long flags) {
  return FORWARD(cuGraphInstantiateWithFlags(out, graph, flags));
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* out, cudaGraph_t graph,
                                 unsigned long long flags) {
  return FORWARD(cuGraphInstantiateWithFlags(out, graph, flags));
}
cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo* info) {
  return FORWARD(cuGraphExecUpdate(executable, graph, as<CUgraphExecUpdateResultInfo>(info)));
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  return FORWARD(cuGraphExecDestroy(graph));
}
cudaError_t cudaGraphUpload(cudaGraphExec_t graph, cudaStream_t stream) {
  return FORWARD(cuGraphUpload(graph, stream));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return FORWARD(cuGraphLaunch(graph, stream));
}

cudaError_t cudaDeviceGraphMemTrim(int device) {
  return FORWARD_WITHOUT_CONTEXT(cuDeviceGraphMemTrim(device));
}
cudaError_t cudaDeviceGetGraphMemAttribute(int device, cudaGraphMemAttributeType attribute,
                                           void* value) {
  return FORWARD_WITHOUT_CONTEXT(
      cuDeviceGetGraphMemAttribute(device, static_cast<CUgraphMem_attribute>(attribute), value));
}
cudaError_t cudaDeviceSetGraphMemAttribute(int device, cudaGraphMemAttributeType attribute,
                                           void* value) {
  return FORWARD_WITHOUT_CONTEXT(
      cuDeviceSetGraphMemAttribute(device, static_cast<CUgraphMem_attribute>(attribute), value));
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* out, void* data, cudaHostFn_t destroy,
                                 unsigned count, unsigned flags) {
  return FORWARD(cuUserObjectCreate(out, data, destroy, count, flags));
}
cudaError_t cudaUserObjectRetain(cudaUserObject_t object, unsigned count) {
  return FORWARD(cuUserObjectRetain(object, count));
}
cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) {
  return FORWARD(cuUserObjectRelease(object, count));
}
cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  return FORWARD(cuGraphRetainUserObject(graph, object, count, flags));
}

}  // extern "C"
}  // namespace vramtrace::simulator
