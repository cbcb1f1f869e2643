// The stand-in driver's core: devices, contexts, and the frame that every entry point runs in.
#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <type_traits>
#include <unordered_map>

#include "simulator/common/private_api.h"
#include "simulator/machine/machine.h"

namespace vramtrace::simulator {

constexpr uint64_t kPageBytes = 2 * kMiB;
constexpr uint64_t kAlignment = 512;

// Ends an entry point with an error. `api` catches it.
struct Failure {
  CUresult code;
};

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Failure{otherwise};
}

// Fails a use of a modelled call that is not modelled itself.
[[noreturn]] void not_modelled(const char* what);

template <class T>
T& output(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

// False before cuInit, and in a child forked after it.
bool is_initialised();

// Holds the driver's lock. Waits and callbacks come after it is given up.
class Call {
 public:
  Call();
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  static void wait_until(uint64_t time);
  static void afterwards(std::function<void()> callback);
};

template <class Body>
CUresult api(Body body) {
  if (!is_initialised()) return CUDA_ERROR_NOT_INITIALIZED;
  const Call call;
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return CUDA_SUCCESS;
    } else {
      return body();
    }
  } catch (const Failure& failure) {
    return failure.code;
  }
}

// Owns the objects behind one type of handle, so that a stale handle is an error.
template <class T, class Handle>
class Handles {
 public:
  static Handle add(T value) {
    T* object = new T(std::move(value));
    const auto handle = reinterpret_cast<Handle>(object);
    all()[handle].reset(object);
    return handle;
  }
  static T* find(Handle handle) {
    const auto found = all().find(handle);
    return found == all().end() ? nullptr : found->second.get();
  }
  static T& get(Handle handle, CUresult otherwise = CUDA_ERROR_INVALID_HANDLE) {
    T* object = find(handle);
    require(object != nullptr, otherwise);
    return *object;
  }
  static void remove(Handle handle) { require(all().erase(handle), CUDA_ERROR_INVALID_HANDLE); }
  template <class Predicate>
  static void remove_if(Predicate doomed) {
    std::erase_if(all(), [&](auto& entry) { return doomed(*entry.second); });
  }
  static auto& all() { return immortal<std::unordered_map<Handle, std::unique_ptr<T>>>(); }
};

struct Device {
  CUdevice ordinal;
  int gpu;            // The nvidia-smi index.
  uint64_t capacity;  // Less the reserve.
  CUcontext primary;
  int retains = 0;

  // What CUDA reports. An integrated GPU's is the host's memory, whoever uses it.
  uint64_t total() const;
  Account& account() const;
  // Adds to the ledger, or throws OUT_OF_MEMORY.
  void charge(Kind kind, int64_t requested, int64_t charged) const;
};

const Settings& settings();
Machine& machine();
Process& this_process();
std::vector<Device>& devices();
Device& device(CUdevice ordinal);
// By nvidia-smi index, which is how other processes name a GPU.
Device& device_of_gpu(int gpu);
int device_attribute(const Device& device, CUdevice_attribute attribute);

// Refuses a size that no GPU could hold, before any arithmetic on it can overflow.
inline void require_plausible(uint64_t bytes) {
  require(bytes < uint64_t{1} << 48, CUDA_ERROR_OUT_OF_MEMORY);
}

}  // namespace vramtrace::simulator

// Never freed: other threads may keep a destroyed context current, and a primary context keeps its
// handle across a reset.
struct CUctx_st {
  vramtrace::simulator::Device* device;
  std::atomic<bool> active = false;
  unsigned flags = 0;
  CUgreenCtx green = nullptr;  // If this handle stands for a green context. Its state is unused.

  struct State {
    uint64_t id = 0;
    int attachments = 0;
    uint64_t done_at = 0;      // When all work queued so far will be over.
    uint64_t small_bytes = 0;  // In blocks that share pages.
    uint64_t stack_bytes = 0;
    uint64_t handle_bytes = 0;  // Of its streams and events, which share pages.
    std::unordered_map<int, size_t> limits;
    std::vector<CUcontext> peers;
  } state;
};

namespace vramtrace::simulator {

using Context = CUctx_st;

Context& new_context(Device& device);
// For a green context, these two give the primary one.
Context& live_context(CUcontext handle);
Context& current_context();
CUcontext current_handle();
// For a stream or an event that comes, or with negative bytes goes.
void charge_handle(Context& context, int64_t bytes);
void retain(Device& device);
CUresult retain_primary(CUcontext* context, CUdevice ordinal);
CUresult declare_global(CUlibrary library, const char* name, size_t bytes);

// Tells the stand-in CUPTI, if it listens. Call it without the lock.
void announce(ResourceEvent event, CUcontext context, uint32_t module_id = 0);

// What each part of the driver gives up when a context goes.
void release_blocks(Context& context);
void release_arrays(Context& context);
void release_external_memory(Context& context);
void release_streams(Context& context);
void release_modules(Context& context);

}  // namespace vramtrace::simulator
