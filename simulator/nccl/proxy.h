// A communicator's own thread. As in NCCL from 2.22 on, it takes a connection's buffers when that
// is first used, while the job's thread waits.
#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "simulator/common/client.h"

namespace vramtrace::simulator {

// It must never be freed, since nothing waits for its thread.
class Proxy {
 public:
  void start(CUcontext context);
  CUresult take(size_t buffers, size_t bytes_each);
  // Frees the buffers.
  void stop();

 private:
  void serve(CUcontext context);

  std::mutex mutex_;
  std::condition_variable changed_;
  size_t wanted_ = 0;
  size_t bytes_each_ = 0;
  bool is_stopped_ = false;
  CUresult error_ = CUDA_SUCCESS;
  std::vector<CUdeviceptr> buffers_;
};

}  // namespace vramtrace::simulator
