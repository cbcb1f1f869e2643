// Copies and memsets, each sent to the driver function that NVIDIA's runtime uses for it.

#include <optional>

#include "simulator/runtime/runtime.h"

namespace vramtrace::simulator {
namespace {

using OptionalStream = std::optional<cudaStream_t>;  // None for a blocking call.

int copy(const DriverApi& cu, void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
         OptionalStream stream) {
  switch (kind) {
    case cudaMemcpyHostToDevice:
      return stream ? cu.cuMemcpyHtoDAsync(address(to), from, bytes, *stream)
                    : cu.cuMemcpyHtoD(address(to), from, bytes);
    case cudaMemcpyDeviceToHost:
      return stream ? cu.cuMemcpyDtoHAsync(to, address(from), bytes, *stream)
                    : cu.cuMemcpyDtoH(to, address(from), bytes);
    case cudaMemcpyDeviceToDevice:
      return stream ? cu.cuMemcpyDtoDAsync(address(to), address(from), bytes, *stream)
                    : cu.cuMemcpyDtoD(address(to), address(from), bytes);
    case cudaMemcpyHostToHost:
    case cudaMemcpyDefault:
      return stream ? cu.cuMemcpyAsync(address(to), address(from), bytes, *stream)
                    : cu.cuMemcpy(address(to), address(from), bytes);
  }
  return cudaErrorInvalidMemcpyDirection;
}

cudaError_t copy_2d(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                    size_t height, cudaMemcpyKind kind, OptionalStream stream) {
  const auto type = [&](bool on_host) {
    if (kind == cudaMemcpyDefault) return CU_MEMORYTYPE_UNIFIED;
    return on_host || kind == cudaMemcpyHostToHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  };
  const CUDA_MEMCPY2D request = {.srcMemoryType = type(kind == cudaMemcpyHostToDevice),
                                 .srcHost = from,
                                 .srcDevice = address(from),
                                 .srcPitch = from_pitch,
                                 .dstMemoryType = type(kind == cudaMemcpyDeviceToHost),
                                 .dstHost = to,
                                 .dstDevice = address(to),
                                 .dstPitch = to_pitch,
                                 .WidthInBytes = width,
                                 .Height = height};
  return stream ? FORWARD(cuMemcpy2DAsync(&request, *stream))
                : FORWARD(cuMemcpy2DUnaligned(&request));
}

cudaError_t copy_peer(void* to, int to_device, const void* from, int from_device, size_t bytes,
                      OptionalStream stream) {
  return with_context([&](const DriverApi& cu) {
    CUcontext target = nullptr;
    CUcontext source = nullptr;
    if (CUresult error = activate(to_device, &target)) return error;
    if (CUresult error = activate(from_device, &source)) return error;
    return stream ? cu.cuMemcpyPeerAsync(address(to), target, address(from), source, bytes, *stream)
                  : cu.cuMemcpyPeer(address(to), target, address(from), source, bytes);
  });
}

cudaError_t copy_peer_3d(const cudaMemcpy3DPeerParms* request, OptionalStream stream) {
  if (!request) return finish(cudaErrorInvalidValue);
  if (request->srcArray || request->dstArray) {
    static std::atomic_flag told;
    return finish(refuse(told, "A copy to or from a CUDA array", cudaErrorNotSupported));
  }
  const auto& [width, height, depth] = request->extent;
  const auto slice = [](const cudaPitchedPtr& block, const cudaPos& at, size_t z) {
    return static_cast<char*>(block.ptr) + ((at.z + z) * block.ysize + at.y) * block.pitch + at.x;
  };
  cudaError_t error = with_context([&](const DriverApi&) {
    CUcontext context = nullptr;
    const CUresult result = activate(request->dstDevice, &context);
    return result ? result : activate(request->srcDevice, &context);
  });
  for (size_t z = 0; z < depth && !error; ++z) {
    error = copy_2d(slice(request->dstPtr, request->dstPos, z), request->dstPtr.pitch,
                    slice(request->srcPtr, request->srcPos, z), request->srcPtr.pitch, width,
                    height, cudaMemcpyDeviceToDevice, stream);
  }
  return error;
}

// Exactly one of `to` and `from` is null, and stands for the symbol.
cudaError_t copy_symbol(const void* symbol, void* to, const void* from, size_t bytes, size_t offset,
                        cudaMemcpyKind kind, OptionalStream stream) {
  return with_context([&](const DriverApi& cu) -> int {
    CUdeviceptr base = 0;
    size_t size = 0;
    if (CUresult error = find_symbol(symbol, &base, &size)) return error;
    if (offset > size || bytes > size - offset || !to == !from) return cudaErrorInvalidValue;
    void* place = reinterpret_cast<void*>(base + offset);
    return copy(cu, to ? to : place, from ? from : place, bytes, kind, stream);
  });
}

}  // namespace

extern "C" {

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return with_context([&](auto& cu) { return copy(cu, to, from, bytes, kind, std::nullopt); });
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return with_context([&](auto& cu) { return copy(cu, to, from, bytes, kind, stream); });
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  return copy_2d(to, to_pitch, from, from_pitch, width, height, kind, std::nullopt);
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  return copy_2d(to, to_pitch, from, from_pitch, width, height, kind, stream);
}

cudaError_t cudaMemcpy3DPeer(const cudaMemcpy3DPeerParms* request) {
  return copy_peer_3d(request, std::nullopt);
}
cudaError_t cudaMemcpy3DPeerAsync(const cudaMemcpy3DPeerParms* request, cudaStream_t stream) {
  return copy_peer_3d(request, stream);
}

cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                           size_t bytes) {
  return copy_peer(to, to_device, from, from_device, bytes, std::nullopt);
}
cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t bytes, cudaStream_t stream) {
  return copy_peer(to, to_device, from, from_device, bytes, stream);
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  return copy_symbol(symbol, nullptr, from, bytes, offset, kind, std::nullopt);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_symbol(symbol, nullptr, from, bytes, offset, kind, stream);
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
  return copy_symbol(symbol, to, nullptr, bytes, offset, kind, std::nullopt);
}
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_symbol(symbol, to, nullptr, bytes, offset, kind, stream);
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return FORWARD(cuMemsetD8(address(to), value, bytes));
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return FORWARD(cuMemsetD8Async(address(to), value, bytes, stream));
}
cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t height) {
  return FORWARD(cuMemsetD2D8(address(to), pitch, value, width, height));
}
cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  return FORWARD(cuMemsetD2D8Async(address(to), pitch, value, width, height, stream));
}

}  // extern "C"
}  // namespace vramtrace::simulator
