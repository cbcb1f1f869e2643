// The GPUs that all processes of a simulation share, and the ledger of who holds what on them.
// Both live in one mapped file in the state directory.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "simulator/machine/settings.h"
#include "simulator/machine/work_queue.h"

namespace vramtrace::simulator {

enum class Kind {
  kContext,
  kStack,
  kModules,
  kHandles,  // Streams and events.
  kPlain,
  kPitched,
  kManaged,
  kArray,
  kPool,
  kVirtual,
  kGraph,
  kPinned,  // Host memory, from here on: listed under its context's GPU but not charged to it.
  kRegistered,
};
constexpr std::array kKindNames = {"context", "stack",   "modules",   "handles", "plain",
                                   "pitched", "managed", "array",     "pool",    "virtual",
                                   "graph",   "pinned",  "registered"};

struct Bytes {
  int64_t requested;  // What the calls asked for.
  int64_t charged;    // What the GPU lost, after rounding and pooling.
};

struct Tally {
  Bytes now;
  Bytes peak;
  Bytes at_teardown;  // Just before the process last destroyed a context on this GPU.
};

// One process on one GPU.
struct Account {
  int contexts;
  int contexts_created;
  uint64_t launches;
  Tally device;  // The sum of the kinds that are not host memory.
  std::array<Tally, kKindNames.size()> kinds;
};

struct Process {
  int pid;
  bool alive;
  uint64_t queries_during_capture;
  uint64_t process_lists;  // That its main thread has read from NVML.
  Account gpus[kMaxGpus];
};

class Machine {
 public:
  // Throws std::runtime_error when the directory cannot be used.
  explicit Machine(const std::string& state);

  // Enters the calling process in the ledger. It counts as alive until it exits, is killed or
  // calls exec.
  Process& join();

  // Adds bytes, which may be negative. Returns false and changes nothing if they do not fit.
  bool charge(Process& process, int gpu, uint64_t capacity, Kind kind, Bytes change);

  // Both first take back the memory of processes that have gone.
  uint64_t used(int gpu);
  std::vector<Process*> processes();

  WorkQueue& queue(int gpu);

 private:
  struct Shared;
  class Lock;

  int open_file() const;
  void reap();

  std::string path_;
  Shared* shared_;
};

}  // namespace vramtrace::simulator
