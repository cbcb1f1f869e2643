// One thing that happened in a process. The recorder has already applied CUDA's rules: reference
// counts, pools and context teardown all arrive as plain allocations and frees.
#pragma once

#include <cstdint>

namespace vramtrace {

// The numbers in these enums are stored in traces. Add to them; never renumber.

enum class Op : uint8_t {
  // A block of Memory. A free repeats its block's kind, device, address and amount, and has the
  // stack of the freeing line (none when a context's teardown or a pool did it).
  kAlloc = 0,
  kFree = 1,
  // A request for `amount` bytes of Memory ran out. `address` is the id of its Failure record, or
  // 0.
  // An `amount` of 0 is a context's, unless it is kUnsized or kPooled, which is a graph's.
  // kTensor means that PyTorch gave up; a failed kCache request may still be retried.
  kFail = 2,
  // `address` is the id of the Context record, and `amount` its bytes. Contexts that last until
  // the process ends are never closed.
  kContextOpen = 3,
  kContextClose = 4,
  // The thread chose a device other than its last one.
  kSelect = 5,
  // One call of Work with its stack, and for a copy its bytes in `amount`. Only a GPU's first
  // thousand calls are written, and those on a GPU that has under 1% of the process's work.
  kUse = 6,
  // The thread waited for the GPU for `duration_us`: a synchronise (Work::kSync) or a copy to or
  // from the host that blocks (Work::kCopy). Every wait is written.
  kWait = 7,
  // This call gave the GPU its first Work in `duration_us`, up to its entry, which is 5 ms or more.
  // For one
  // over 20 ms, `amount` is how many of those microseconds the thread may have spent waiting for a
  // processor.
  kGap = 8,
  // `amount` calls of Work since the last such event, kUse and kGap calls included. Written every
  // second and at the end, with no stack.
  kWorkCount = 9,
  // A reading of a Metric in `amount`. It has a stack when it was taken right after that call.
  kSample = 10,
  // The job is over. The frees that follow are the interpreter's and the runtime's clean-up.
  kShutdown = 11,
  // The job reached a Mark. It belongs to no device.
  kMark = 12,
  // The live tensor at `address`, on whichever device, is a parameter or buffer of `layer`, and its
  // elements take `amount` bytes.
  kAdopt = 13,
  // The stack has one more live Handle than it has had since its last kHandlesFall.
  kHandlesRise = 14,
  // It has destroyed half of those, and had `amount` more at the most.
  kHandlesFall = 15,
  // The job has taken the memory from under PyTorch's cache at `amount` addresses from `address`.
  // The tensors there stay alive, and count for nothing until kRestore.
  kEvict = 16,
  kRestore = 17,
};

enum class Mark : uint8_t {
  kBackward = 0,  // A backward() begins. Not a nested one, and not autograd.grad().
  kBackwardEnd = 1,
  // A model is called from outside every other. `address` is the instance's, which a later one may
  // reuse, and `amount` a string with its class.
  kModelCall = 2,
  kStep = 3,   // The job says that it has done a step.
  kScope = 4,  // The job enters a part of its work, whose name is the string `amount`.
  // It leaves the latest with the name `amount`. With none, the thread's latest, or else any.
  kScopeEnd = 5,
  // The kModelCall before this came from a method, such as encode(), of the model at `address`.
  kModelUse = 6,
};

// How the calling thread was running. A tensor's kFail has the flags of its kAlloc, and kAutocast
// and kEvaluation of the thread's last kModelCall.
enum Flag : uint16_t {
  kNoGradients = 1,  // A tensor's kAlloc, and kModelCall: as under torch.no_grad().
  kAutocast = 2,     // kModelCall.
  kCollecting = 4,   // A tensor's kFree: Python's cycle collector was running.
  kEvaluation = 8,   // kModelCall: the model was in eval() mode.
  // A tensor's kAlloc.
  kAutocastCopy = 16,  // Autocast made it, from a tensor of another dtype.
  kUpcast = 32,        // The job made it, from floating-point numbers of half the size or less.
  // kAdopt.
  kWeight = 64,
  kTrainable = 128,
  // kFail: the driver wanted memory for itself, as for a module, and does not say how much.
  kUnsized = 256,
  kEvicted = 512,  // Of a block in the ledger.
};

// The driver takes memory for each of these, and does not say how much.
enum class Handle : uint8_t { kStream = 0, kEvent = 1, kModule = 2, kGraph = 3 };

enum class Memory : uint8_t {
  kTensor = 0,  // A PyTorch tensor. It lies inside kCache.
  kCache = 1,   // Taken from the GPU by PyTorch's allocator or by a pool, CUDA's or the job's.
  kDirect = 2,  // Taken from the GPU by anybody else.
  kPooled = 3,  // Direct memory from such a pool. It lies inside kCache.
  kPinned = 4,  // Host memory: an account of its own, whatever the device.
};

enum class Work : uint8_t {
  kKernel = 0,
  kGraph = 1,
  kCopy = 2,
  kMemset = 3,
  kSync = 4,
  // A call that needs the context and gives the GPU nothing to do, such as asking for the free
  // memory or creating a stream. It comes only as kUse, and is no part of any count.
  kTouch = 5,
};

enum class Metric : uint8_t {
  // What nvidia-smi shows for this process, plus its managed memory, which nvidia-smi leaves out.
  // No allocation call was under way during the reading.
  kProcessBytes = 0,
  kDeviceBytes = 1,  // Used by all processes.
  kUtilisation = 2,  // Percent, of the whole device.
};

struct Event {
  uint64_t time_ns = 0;  // Never decreases within a trace, which keeps whole microseconds.
  // Unique among the live blocks of one Memory kind and device. Blocks with no address of their
  // own (arrays, physical handles, a pool's reserve) get one with kSyntheticAddress set.
  uint64_t address = 0;
  uint64_t amount = 0;
  uint32_t duration_us = 0;  // For kAlloc and kFree, the time inside CUDA.
  uint32_t stack = 0;
  uint32_t thread = 0;  // The kernel's thread id.
  Op op = Op::kAlloc;
  uint8_t detail = 0;
  uint16_t device = 0;
  uint16_t flags = 0;  // Of Flag.
  // Of a tensor's kAlloc and kFail, the ids of a Shape and a Layer record. 0 when unknown.
  uint16_t shape = 0;
  uint32_t layer = 0;

  Memory memory() const { return static_cast<Memory>(detail); }
  Work work() const { return static_cast<Work>(detail); }
  Metric metric() const { return static_cast<Metric>(detail); }
  Mark mark() const { return static_cast<Mark>(detail); }

  bool operator==(const Event&) const = default;
};

// The `api` of the stack of a kProcessBytes sample that follows a module load seen by CUPTI.
inline constexpr const char* kModuleLoadApi = "module load";

// The `api` of the stack of a block that the job's own pool reports, and the Fact that it has one.
inline constexpr const char* kJobPoolApi = "vramtrace_pool_alloc";
inline constexpr const char* kJobPoolFact = "job_pool";

// A process with this note may have more than its GPUs do.
inline constexpr const char* kManagedMemoryNote =
    "managed memory is counted as direct memory at its full size, wherever its pages are; "
    "nvidia-smi leaves it out of the process's figure";

inline constexpr uint64_t kSyntheticAddress = uint64_t{1} << 62;

template <typename Enum>
constexpr uint8_t detail_of(Enum value) {
  return static_cast<uint8_t>(value);
}

}  // namespace vramtrace
