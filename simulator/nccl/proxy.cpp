#include "simulator/nccl/proxy.h"

#include <thread>
#include <utility>

namespace vramtrace::simulator {

void Proxy::start(CUcontext context) {
  std::thread([this, context] { serve(context); }).detach();
}

CUresult Proxy::take(size_t buffers, size_t bytes_each) {
  std::unique_lock lock(mutex_);
  wanted_ = buffers;
  bytes_each_ = bytes_each;
  changed_.notify_all();
  changed_.wait(lock, [&] { return wanted_ == 0 || is_stopped_; });
  return std::exchange(error_, CUDA_SUCCESS);
}

void Proxy::stop() {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  changed_.notify_all();
  if (initialise() != CUDA_SUCCESS) return;
  for (const CUdeviceptr buffer : buffers_) driver().cuMemFree(buffer);
}

void Proxy::serve(CUcontext context) {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return wanted_ > 0 || is_stopped_; });
    if (is_stopped_) return;
    // A first collective may be captured into a graph.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver().cuThreadExchangeStreamCaptureMode(&mode);
    error_ = driver().cuCtxSetCurrent(context);
    for (; wanted_ > 0; --wanted_) {
      CUdeviceptr buffer = 0;
      if (error_ == CUDA_SUCCESS) error_ = driver().cuMemAlloc(&buffer, bytes_each_);
      if (error_ == CUDA_SUCCESS) buffers_.push_back(buffer);
    }
    changed_.notify_all();
  }
}

}  // namespace vramtrace::simulator
