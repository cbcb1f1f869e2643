// Making and destroying communicators, groups, and the messages between ranks.

#include "simulator/nccl/communicator.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <memory>
#include <utility>

#include "simulator/machine/settings.h"
#include "simulator/machine/work_queue.h"

namespace vramtrace::simulator {

struct UniqueId {
  char text[128];
};

namespace {

// These sizes are invented. A connection has a buffer for each channel.
constexpr size_t kCommunicatorBytes = 32 * kMiB;
constexpr size_t kRingBuffers = 24;
constexpr size_t kRingBufferBytes = 4 * kMiB;
constexpr size_t kPeerBuffers = 8;
constexpr int kNoColour = -1;

struct Group {
  int depth = 0;
  std::vector<Completion> completions;
};
thread_local Group* group = nullptr;

NcclResult attempt(const Completion& step) {
  try {
    step();
    return kSuccess;
  } catch (NcclResult error) {
    return error;
  }
}

std::string message_path(const Communicator& communicator, int from, int to, uint64_t number) {
  const char* state = std::getenv("VRAMTRACE_SIM_STATE");
  if (!state) throw kSystemError;
  return std::string(state) + "/nccl-" + communicator.name + "-" + std::to_string(from) + "-" +
         std::to_string(to) + "-" + std::to_string(number);
}

// Communicators are never freed, since an abort comes from another thread than the one that waits.
Completion join(Communicator** out, std::string name, int size, int rank) {
  if (!out || rank < 0 || rank >= size) throw kInvalidArgument;
  auto created = std::make_unique<Communicator>();
  if (created->open(kCommunicatorBytes) != CUDA_SUCCESS) throw kCudaError;
  driver().cuCtxGetDevice(&created->device);
  created->name = std::move(name);
  created->rank = rank;
  created->peers.resize(size);
  char bus[32] = {};
  driver().cuDeviceGetPCIBusId(bus, sizeof bus, created->device);
  const std::string gpu = std::string(" ") + bus;
  for (int peer = 0; peer < size; ++peer) created->send(peer, std::to_string(getpid()) + gpu);
  created->proxy.start(created->context);
  *out = created.release();
  return [&self = **out, gpu] {
    for (int peer = 0; peer < self.size(); ++peer) {
      const std::string greeting = self.receive(peer);
      self.peers[peer].pid = std::stoi(greeting);
      if (peer == self.rank || !greeting.ends_with(gpu)) continue;
      complain("has a duplicate GPU:", "NCCL refuses two ranks on one device");
      throw kInvalidUsage;
    }
  };
}

// Runs `work` with another context current.
template <class Work>
auto in_context(CUcontext context, Work work) {
  struct Restore {
    ~Restore() { driver().cuCtxPopCurrent(nullptr); }
  };
  if (driver().cuCtxPushCurrent(context) != CUDA_SUCCESS) throw kCudaError;
  const Restore restore;
  return work();
}

// The ranks with one colour form a communicator, ordered by key.
void split(Communicator& parent, int colour, Communicator** out) {
  std::vector<std::pair<int, int>> members;
  for (int peer = 0; peer < parent.size(); ++peer) {
    const std::string message = parent.receive(peer);
    const int key = std::stoi(message.substr(message.find(' ')));
    if (std::stoi(message) == colour) members.emplace_back(key, peer);
  }
  const std::string name =
      parent.name + "." + std::to_string(++parent.splits) + "." + std::to_string(colour);
  *out = nullptr;
  if (colour == kNoColour) return;
  std::ranges::sort(members);
  const auto own = std::ranges::find(members, parent.rank, &std::pair<int, int>::second);
  in_context(parent.context,
             [&] { return join(out, name, int(members.size()), int(own - members.begin())); })();
}

}  // namespace

void Communicator::connect(const std::vector<int>& ranks) {
  static const size_t peer_bytes = read_settings().peer_bytes / kPeerBuffers;
  if (!std::exchange(is_connected, true) && proxy.take(kRingBuffers, kRingBufferBytes))
    throw kCudaError;
  for (const int peer : ranks) {
    if (peer == rank || peer_bytes == 0 || std::exchange(peers[peer].is_connected, true)) continue;
    if (proxy.take(kPeerBuffers, peer_bytes)) throw kCudaError;
  }
}

void Communicator::send(int peer, const std::string& message) {
  const std::string path = message_path(*this, rank, peer, peers[peer].sent++);
  const std::string draft = path + ".draft";
  const int file = ::open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  const bool written = write(file, message.data(), message.size()) == ssize_t(message.size());
  if (file >= 0) ::close(file);
  if (!written || std::rename(draft.c_str(), path.c_str()) != 0) throw kSystemError;
}

std::string Communicator::receive(int peer) {
  const std::string path = message_path(*this, peer, rank, peers[peer].received++);
  int file = -1;
  for (int pause_us = 20;; pause_us = std::min(pause_us * 2, 2000)) {
    const bool gone = closed || (peers[peer].pid && kill(peers[peer].pid, 0) != 0);
    file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file >= 0) break;
    if (errno != ENOENT) throw kSystemError;
    if (gone) throw kRemoteError;
    usleep(pause_us);
  }
  std::string message(lseek(file, 0, SEEK_END), '\0');
  const bool whole = pread(file, message.data(), message.size(), 0) == ssize_t(message.size());
  ::close(file);
  unlink(path.c_str());
  if (!whole) throw kSystemError;
  return message;
}

void Communicator::launch(CUstream on) const {
  if (in_context(context, [&] { return launch_library_kernel(on); })) throw kCudaError;
}

NcclResult operate(const std::function<Completion()>& post) {
  return attempt([&] {
    Completion completion = post();
    if (!group) return completion();
    group->completions.push_back(std::move(completion));
  });
}

extern "C" {

int ncclGetVersion(int* version) {
  put(version, 23203);
  return kSuccess;
}

const char* ncclGetErrorString(int result) {
  switch (result) {
    case kSuccess:
      return "no error";
    case kCudaError:
      return "unhandled cuda error";
    case kSystemError:
      return "unhandled system error";
    case kInvalidArgument:
      return "invalid argument";
    case kInvalidUsage:
      return "invalid usage";
    case kRemoteError:
      return "remote process exited or there was a network error";
    default:
      return "internal error";
  }
}
const char* ncclGetLastError(Communicator*) { return ""; }

int ncclGroupStart() {
  if (!group) group = new Group;
  ++group->depth;
  return kSuccess;
}

int ncclGroupEnd() {
  if (!group) return kInvalidUsage;
  if (--group->depth > 0) return kSuccess;
  const std::unique_ptr<Group> ended(group);
  group = nullptr;
  return attempt([&] {
    for (const Completion& completion : ended->completions) completion();
  });
}

int ncclGetUniqueId(UniqueId* id) {
  static std::atomic<int> made;
  if (!id) return kInvalidArgument;
  *id = {};
  std::snprintf(id->text, sizeof id->text, "%d.%d.%llu", getpid(), ++made,
                static_cast<unsigned long long>(now_ns()));
  return kSuccess;
}

int ncclCommInitRank(Communicator** out, int size, UniqueId id, int rank) {
  const std::string name(id.text, strnlen(id.text, sizeof id.text));
  if (name.empty() || name.find_first_not_of("0123456789.") != name.npos) return kInvalidArgument;
  return operate([&] { return join(out, name, size, rank); });
}
int ncclCommInitRankConfig(Communicator** out, int size, UniqueId id, int rank) {
  return ncclCommInitRank(out, size, id, rank);
}
int ncclCommInitRankScalable(Communicator** out, int size, int rank, int, const UniqueId* ids) {
  return ids ? ncclCommInitRank(out, size, ids[0], rank) : kInvalidArgument;
}

int ncclCommInitAll(Communicator** out, int size, const int* devices) {
  if (!out) return kInvalidArgument;
  if (initialise() != CUDA_SUCCESS) return kCudaError;
  UniqueId id;
  ncclGetUniqueId(&id);
  return attempt([&] {
    std::vector<Completion> completions;
    for (int rank = 0; rank < size; ++rank) {
      CUcontext context = nullptr;
      if (activate(devices ? devices[rank] : rank, &context)) throw kCudaError;
      completions.push_back(
          in_context(context, [&] { return join(out + rank, id.text, size, rank); }));
    }
    for (const Completion& completion : completions) completion();
  });
}

int ncclCommSplit(Communicator* parent, int colour, int key, Communicator** out) {
  if (!parent || !out) return kInvalidArgument;
  return operate([=] {
    for (int peer = 0; peer < parent->size(); ++peer) {
      parent->send(peer, std::to_string(colour) + " " + std::to_string(key));
    }
    return [=] { split(*parent, colour, out); };
  });
}

int ncclCommDestroy(Communicator* communicator) {
  if (!communicator) return kSuccess;
  if (communicator->closed.exchange(true)) return kInvalidArgument;
  communicator->proxy.stop();
  communicator->close();
  return kSuccess;
}
int ncclCommAbort(Communicator* communicator) { return ncclCommDestroy(communicator); }

int ncclCommGetAsyncError(Communicator*, int* error) {
  put(error, kSuccess);
  return kSuccess;
}
int ncclCommCount(Communicator* communicator, int* size) {
  if (communicator) put(size, communicator->size());
  return communicator ? kSuccess : kInvalidArgument;
}
int ncclCommUserRank(Communicator* communicator, int* rank) {
  if (communicator) put(rank, communicator->rank);
  return communicator ? kSuccess : kInvalidArgument;
}
int ncclCommCuDevice(Communicator* communicator, int* device) {
  if (communicator) put(device, communicator->device);
  return communicator ? kSuccess : kInvalidArgument;
}

int ncclCommRegister(Communicator*, void* buffer, size_t, void** handle) {
  put(handle, buffer);
  return kSuccess;
}
int ncclMemAlloc(CUdeviceptr* out, size_t bytes) {
  return bind_context() || driver().cuMemAlloc(out, bytes) ? kCudaError : kSuccess;
}
int ncclMemFree(CUdeviceptr base) {
  return initialise() || driver().cuMemFree(base) ? kCudaError : kSuccess;
}

}  // extern "C"
}  // namespace vramtrace::simulator
