#include "simulator/machine/machine.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>

namespace vramtrace::simulator {
namespace {

constexpr int kMaxProcesses = 4096;

// A process is alive while it has a lock on the byte of the file with its entry's number.
struct flock entry_lock(int entry) {
  struct flock lock = {};
  lock.l_type = F_WRLCK;
  lock.l_start = entry;
  lock.l_len = 1;
  return lock;
}

void add(Tally& tally, Bytes change) {
  tally.now.requested += change.requested;
  tally.now.charged += change.charged;
  tally.peak.requested = std::max(tally.peak.requested, tally.now.requested);
  tally.peak.charged = std::max(tally.peak.charged, tally.now.charged);
}

std::runtime_error failure(const std::string& path) {
  return std::runtime_error(path + ": " + std::strerror(errno));
}

}  // namespace

// The file is sparse: only the entries in use take room.
struct Machine::Shared {
  bool ready;
  pthread_mutex_t mutex;
  int entries;
  int64_t used[kMaxGpus];
  WorkQueue queues[kMaxGpus];
  Process processes[kMaxProcesses];
};

class Machine::Lock {
 public:
  explicit Lock(Machine& machine) : mutex_(&machine.shared_->mutex) {
    if (pthread_mutex_lock(mutex_) == EOWNERDEAD) {
      pthread_mutex_consistent(mutex_);
      machine.reap();
    }
  }
  ~Lock() { pthread_mutex_unlock(mutex_); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  pthread_mutex_t* mutex_;
};

Machine::Machine(const std::string& state) : path_(state + "/machine") {
  const int file = open_file();
  if (file < 0) throw failure(path_);
  flock(file, LOCK_EX);
  void* mapping = ftruncate(file, sizeof(Shared)) != 0
                      ? MAP_FAILED
                      : mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  shared_ = static_cast<Shared*>(mapping);
  if (mapping != MAP_FAILED && !shared_->ready) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&shared_->mutex, &attributes);
    shared_->ready = true;
  }
  flock(file, LOCK_UN);
  close(file);
  if (mapping == MAP_FAILED) throw failure(path_);
}

int Machine::open_file() const { return open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600); }

Process& Machine::join() {
  const Lock lock(*this);
  // The entries of dead processes stay readable until there is no other room.
  int entry = shared_->entries;
  if (entry == kMaxProcesses) {
    reap();
    for (entry = 0; entry < kMaxProcesses && shared_->processes[entry].alive;) ++entry;
    if (entry == kMaxProcesses) throw std::runtime_error("too many processes use CUDA at once");
    shared_->processes[entry] = {};
  }

  // A mapping keeps the open file, and so its lock, for exactly as long as this address space
  // lasts, even if the job closes every descriptor. Children must not inherit it.
  const int file = open_file();
  struct flock sign_of_life = entry_lock(entry);
  void* keeper = fcntl(file, F_OFD_SETLK, &sign_of_life) != 0
                     ? MAP_FAILED
                     : mmap(nullptr, 1, PROT_READ, MAP_SHARED, file, 0);
  if (file >= 0) close(file);
  if (keeper == MAP_FAILED) throw failure(path_);
  madvise(keeper, 1, MADV_DONTFORK);

  Process& process = shared_->processes[entry];
  process.pid = getpid();
  process.alive = true;
  shared_->entries = std::max(shared_->entries, entry + 1);
  return process;
}

void Machine::reap() {
  const int file = open(path_.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return;
  int64_t used[kMaxGpus] = {};
  for (int entry = 0; entry < shared_->entries; ++entry) {
    Process& process = shared_->processes[entry];
    if (!process.alive) continue;
    struct flock probe = entry_lock(entry);
    if (fcntl(file, F_OFD_GETLK, &probe) == 0 && probe.l_type == F_UNLCK) {
      process.alive = false;
      continue;
    }
    for (int gpu = 0; gpu < kMaxGpus; ++gpu) used[gpu] += process.gpus[gpu].device.now.charged;
  }
  std::memcpy(shared_->used, used, sizeof used);
  close(file);
}

bool Machine::charge(Process& process, int gpu, uint64_t capacity, Kind kind, Bytes change) {
  const Lock lock(*this);
  Account& account = process.gpus[gpu];
  if (kind < Kind::kPinned) {
    const auto fits = [&] {
      return change.charged <= 0 || change.charged <= int64_t(capacity) - shared_->used[gpu];
    };
    if (!fits()) reap();
    if (!fits()) return false;
    shared_->used[gpu] += change.charged;
    add(account.device, change);
  }
  add(account.kinds[static_cast<size_t>(kind)], change);
  return true;
}

uint64_t Machine::used(int gpu) {
  const Lock lock(*this);
  reap();
  return shared_->used[gpu];
}

std::vector<Process*> Machine::processes() {
  const Lock lock(*this);
  reap();
  std::vector<Process*> all(shared_->entries);
  for (size_t entry = 0; entry < all.size(); ++entry) all[entry] = &shared_->processes[entry];
  return all;
}

WorkQueue& Machine::queue(int gpu) { return shared_->queues[gpu]; }

}  // namespace vramtrace::simulator
