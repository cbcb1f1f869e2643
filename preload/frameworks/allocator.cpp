// Tensors beneath PyTorch's caching allocator, and its refusal to use CUDA after a fork.
//
// The allocator reports every block to the profiler whether or not one is running, and holds its
// lock meanwhile: nothing here may take the GIL or call back into PyTorch.
#include "preload/frameworks/allocator.h"

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "preload/base/config.h"
#include "preload/base/modules.h"
#include "preload/census/schedule.h"
#include "preload/cuda/contexts.h"
#include "preload/cuda/incidents.h"
#include "preload/cuda/lifetime.h"
#include "preload/frameworks/layers.h"
#include "preload/frameworks/libraries.h"
#include "preload/frameworks/models.h"
#include "preload/frameworks/operators.h"
#include "preload/hooks/export.h"
#include "preload/stacks/capture.h"
#include "preload/writer/guard.h"

namespace vramtrace::preload::frameworks {

namespace {

// c10::Device.
struct Device {
  int8_t type;
  int8_t index;
};

// Up to PyTorch 1.7 both of its fields had 16 bits, under the same mangled name. Read as one word,
// CUDA device 1 is 0x0101 in the new form and 0x00010001 in the old.
struct EitherDevice {
  uint32_t bits;
};

bool should_record(Device device) {
  if (device.type != kCudaType || !cuda::is_device(device.index) || this_thread.in_recorder)
    return false;
  if (!cuda::is_tracking() && !trace::is_stopped()) guarded(cuda::track_without_driver);
  return cuda::is_tracking();
}

StackId tensor_stack(python::LiveFrame frame) {
  static constinit std::atomic<int> native = -1;
  if (native.load(std::memory_order_relaxed) < 0) native = config().native ? 1 : 0;
  return capture_stack(native.load(std::memory_order_relaxed) != 0 ? NativeFrames::kAlways
                                                                   : NativeFrames::kWithoutPython,
                       frame)
      .id;
}

void describe_new_tensor(Event& event, python::LiveFrame frame) {
  event.flags |= gradient_flag() | conversion_flag();
  event.shape = new_tensor_shape(event.amount, event.op == Op::kFail);
  event.layer = running_layer(event.stack, frame);
}

void record_tensor(uint64_t address, int64_t bytes, Device device, uint64_t live_bytes = 0) {
  if (!should_record(device) || bytes == 0) return;
  guarded([&] {
    const python::Thread thread;
    const python::LiveFrame frame = thread.innermost();
    // Python frees what is left long before the exit handlers run.
    if (bytes < 0 && !thread && python::is_finalizing()) cuda::shut_down();
    if (bytes > 0 && this_thread.model_call != 0) mark_model_call();
    Event event = {.time_ns = now(),
                   .address = address,
                   .amount = static_cast<uint64_t>(bytes < 0 ? -bytes : bytes),
                   .stack = tensor_stack(frame),
                   .op = bytes < 0 ? Op::kFree : Op::kAlloc,
                   .detail = detail_of(Memory::kTensor),
                   .device = static_cast<uint16_t>(device.index)};
    if (bytes > 0) describe_new_tensor(event, frame);
    if (bytes < 0 && thread.is_collecting()) event.flags = kCollecting;
    trace::write(event);
    if (bytes > 0) census::note_tensor(device.index, live_bytes);
  });
}

template <NextSymbol& kNext, typename... Args>
void forward(Args... args) {
  if (const auto real = kNext.get<void (*)(Args...)>()) real(args...);
}

template <NextSymbol& kNext>
void report_usage(void* address, int64_t bytes, size_t allocated, size_t reserved, Device device) {
  record_tensor(reinterpret_cast<uintptr_t>(address), bytes, device, allocated);
  forward<kNext>(address, bytes, allocated, reserved, device);
}

// A C++ program has no version to read, so this goes by a class that libc10 gained in 1.8.
bool has_wide_devices() {
  static const bool wide = later_definitions("_ZN3c1014AllocationPlan5clearEv").first == nullptr;
  return wide;
}

// Up to 1.9 the pointer is the allocator's own record of the block, and no address on the GPU.
template <NextSymbol& kNext>
void report_usage_without_totals(void* block, int64_t bytes, EitherDevice device) {
  if (static_cast<int8_t>(device.bits) == kCudaType) {
    bool wide = false;
    guarded([&] { wide = has_wide_devices(); });
    record_tensor(reinterpret_cast<uintptr_t>(block) | kSyntheticAddress, bytes,
                  {kCudaType, static_cast<int8_t>(device.bits >> (wide ? 16 : 8))});
  }
  forward<kNext>(block, bytes, device);
}

template <NextSymbol& kNext>
void report_out_of_memory(int64_t bytes, size_t allocated, size_t reserved, Device device) {
  if (should_record(device)) {
    guarded([&] {
      if (this_thread.model_call != 0) mark_model_call();
      Event tensor = {.stack = capture_stack(NativeFrames::kAlways).id, .op = Op::kFail};
      tensor.flags = this_thread.model_flags & (kAutocast | kEvaluation);
      describe_new_tensor(tensor, python::LiveFrame::innermost());
      cuda::write_failure(device.index, Memory::kTensor, bytes,
                          {.stack = tensor.stack, .has_allocators_lock = true}, tensor);
    });
    this_thread.ran_out = true;
  }
  forward<kNext>(bytes, allocated, reserved, device);
}

// c10::SourceLocation.
struct SourceLocation {
  const char* function;
  const char* file;
  uint32_t line;
};

// The error that follows a failure is made once the allocator's lock is free, and while Python's
// frames are still alive.
template <NextSymbol& kNext>
void construct_error(void* error, SourceLocation location, void* message) {
  if (std::exchange(this_thread.ran_out, false) && cuda::is_tracking()) {
    guarded(cuda::complete_failure);
    guarded(census::search_after_failure);
  }
  forward<kNext>(error, location, message);
}

// PyTorch raises its error without calling CUDA. It asks the same question just to skip seeding.
template <NextSymbol& kNext>
bool is_device_in_bad_fork(int8_t type) {
  const auto real = kNext.get<bool (*)(int8_t)>();
  const bool bad = real != nullptr && real(type);
  if (bad && type == kCudaType && cuda::is_lost_to_fork()) {
    guarded([] {
      const std::vector<python::Frame> frames = python::read_frames();
      if (!frames.empty() && frames.front().function == "_lazy_init") cuda::report_use_after_fork();
    });
  }
  return bad;
}

// clang-format off
VRAMTRACE_HOOK(usage_2_0,  _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE, report_usage);
VRAMTRACE_HOOK(usage_1_10, _ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE, report_usage);
VRAMTRACE_HOOK(usage_1_6,  _ZN3c1027reportMemoryUsageToProfilerEPvlNS_6DeviceE,   report_usage_without_totals);
VRAMTRACE_HOOK(oom_2_0,    _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE,   report_out_of_memory);
VRAMTRACE_HOOK(oom_1_13,   _ZN3c1027reportOutOfMemoryToProfilerElllNS_6DeviceE,   report_out_of_memory);
VRAMTRACE_HOOK(new_error,  _ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE, construct_error);
VRAMTRACE_HOOK(old_error,  _ZN3c105ErrorC2ENS_14SourceLocationESs, construct_error);
VRAMTRACE_HOOK(bad_fork,   _ZN5torch5utils21is_device_in_bad_forkEN3c1010DeviceTypeE, is_device_in_bad_fork);
// clang-format on

cuda::Owner find_role() {
  if (usage_2_0.get() == nullptr && usage_1_10.get() == nullptr && usage_1_6.get() == nullptr) {
    trace::note(
        "this PyTorch does not report its tensors (1.6 and later do), so its cache is counted as "
        "direct memory, at the lines that made it grow");
    return cuda::Owner::kJob;
  }
  // Releases differ on what other values mean, so those are left to device_extent().
  const char* no_caching = std::getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
  return no_caching != nullptr && std::string_view(no_caching) == "1" ? cuda::Owner::kTorchTensor
                                                                      : cuda::Owner::kTorchCache;
}

}  // namespace

cuda::Owner torch_allocator_role() {
  static const cuda::Owner role = find_role();
  return role;
}

}  // namespace vramtrace::preload::frameworks
