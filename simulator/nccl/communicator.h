// A communicator of the stand-in NCCL. Ranks pass messages as files in the state directory.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "simulator/common/library.h"
#include "simulator/nccl/proxy.h"

namespace vramtrace::simulator {

// ncclResult_t. An operation throws it.
enum NcclResult {
  kSuccess = 0,
  kCudaError = 1,
  kSystemError = 2,
  kInvalidArgument = 4,
  kInvalidUsage = 5,
  kRemoteError = 6,
};

struct Communicator : LibraryHandle {
  std::string name;
  int rank;
  struct Peer {
    int pid = 0;
    uint64_t sent = 0;
    uint64_t received = 0;
    bool is_connected = false;
  };
  std::vector<Peer> peers;  // By rank, this one included.
  int device = 0;
  int splits = 0;
  std::atomic<bool> closed = false;
  bool is_connected = false;
  Proxy proxy;

  int size() const { return static_cast<int>(peers.size()); }
  // Takes the buffers that it lacks: the ring's, and those for talking to each of `ranks` directly.
  void connect(const std::vector<int>& ranks);
  // Never waits.
  void send(int peer, const std::string& message);
  // Waits until the message comes, the peer dies or the communicator is aborted.
  std::string receive(int peer);
  // Queues a kernel in the communicator's context.
  void launch(CUstream on) const;
};

// Runs `post`, which sends, and then the function that it returns, which receives. Inside a group
// the receiving waits for the group's end, so that one thread can act for several ranks.
using Completion = std::function<void()>;
NcclResult operate(const std::function<Completion()>& post);

}  // namespace vramtrace::simulator
