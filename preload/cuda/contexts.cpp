#include "preload/cuda/contexts.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "preload/cuda/blocks.h"
#include "preload/cuda/captures.h"
#include "preload/cuda/facts.h"
#include "preload/cuda/handles.h"
#include "preload/cuda/lifetime.h"
#include "preload/cuda/sampler.h"
#include "preload/stacks/capture.h"
#include "preload/writer/trace.h"

namespace vramtrace::preload::cuda {

namespace {

using Quality = record::Context::Size;

struct OpenContext {
  uint32_t id = 0;
  int device = 0;
  bool primary = false;
  uint64_t bytes = 0;
  std::vector<CUcontext> handles;  // A green context is another handle of the primary one.
};

struct DeviceState {
  std::atomic<int> creations = 0;  // Under way. Their threads will record the result.
  std::atomic<StackId> cupti_stack = 0;
  uint64_t measured_bytes = 0;  // Of the last context that could be measured.
};

constinit std::array<DeviceState, format::kMaxDevices> device_states;
constinit uint32_t context_ids = 0;

std::vector<OpenContext>& open_contexts(const AccountLock& /*lock*/) {
  static auto& instance = *new std::vector<OpenContext>;
  return instance;
}

// The reading before the earliest creation that is under way. A thread that joins in later may
// find the context half made.
Baseline& shared_baseline(const AccountLock& /*lock*/, int device) {
  static auto& instance = *new std::array<Baseline, format::kMaxDevices>;
  return instance[device];
}

template <typename Matches>
OpenContext* find(const AccountLock& lock, Matches matches) {
  const auto found = std::find_if(open_contexts(lock).begin(), open_contexts(lock).end(), matches);
  return found != open_contexts(lock).end() ? &*found : nullptr;
}

OpenContext* find_primary(const AccountLock& lock, int device) {
  return find(lock, [&](const OpenContext& open) { return open.primary && open.device == device; });
}

bool has_handle(const OpenContext& context, CUcontext handle) {
  return std::count(context.handles.begin(), context.handles.end(), handle) != 0;
}

bool primary_is_active(int device) {
  unsigned flags = 0;
  int active = 0;
  return driver.primary_state(device, &flags, &active) && active != 0;
}

void write_context_event(Op op, const OpenContext& context, StackId stack) {
  trace::write({.address = context.id,
                .amount = context.bytes,
                .stack = stack,
                .op = op,
                .device = static_cast<uint16_t>(context.device)});
}

void contexts_changed(const AccountLock& lock) {
  uint64_t mask = 0;
  for (const OpenContext& context : open_contexts(lock)) mask |= uint64_t{1} << context.device;
  devices_open = mask;
  devices_ever_open |= mask;
  ++context_generation;
}

// What the calling thread can say about a context that its own call opened or revealed.
record::Context describe_caller() {
  const ThreadState& thread = this_thread;
  if (devices_ever_open == 0) write_library_facts();
  watch_for_shutdown();
  record::Context context = {.thread = thread_id(),
                             .stack = capture_stack(NativeFrames::kAlways).id,
                             .choices_visible = thread.in_runtime};
  if (thread.chosen_device >= 0) {
    context.last_choice = {static_cast<uint32_t>(thread.chosen_device), thread.choice_stack,
                           thread.choice_time};
  }
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) context.visible_devices = visible;
  return context;
}

// `before` is null for a context that was discovered.
void record_context(record::Context context, int device, bool primary, CUcontext handle,
                    const Baseline* before) {
  const MemoryCall call;
  const Usage after = Usage::read(device);
  const AccountLock lock;
  if (primary && find_primary(lock, device) != nullptr) return;

  const uint64_t known_bytes = device_bytes(lock, device);
  const bool by_last_reading = before == nullptr && known_bytes != 0;
  ContextSize size = measure_context(
      before, after, known_bytes + (by_last_reading ? unexplained_bytes(device) : 0));
  // With memory of its own on that GPU, the process may have been changing it since the last
  // reading, or on another thread. The creation and this function are two calls.
  const bool alone = before != nullptr && MemoryCall::begun - before->calls_ended <= 2;
  const bool rivalled = !primary && device_states[device].creations > 1;
  if (size.quality == Quality::kMeasured && (rivalled || (known_bytes != 0 && !alone))) {
    size.quality = Quality::kEstimated;
  }
  // Contexts on one GPU start alike, so a measured one is the best estimate of another.
  uint64_t& measured = device_states[device].measured_bytes;
  if (size.quality == Quality::kMeasured) {
    measured = size.bytes;
  } else if (measured != 0) {
    size = {Quality::kEstimated, measured};
  }
  const StackId witnessed = device_states[device].cupti_stack.exchange(0);
  context.id = ++context_ids;
  context.device = device;
  context.time = now();
  context.primary = primary;
  context.discovered = before == nullptr && witnessed == 0;
  context.size = size.quality;
  context.bytes = size.bytes;
  context.seen_by_cupti = witnessed != 0;
  if (before == nullptr && witnessed != 0) context.stack = witnessed;

  OpenContext& opened =
      open_contexts(lock).emplace_back(OpenContext{context.id, device, primary, size.bytes});
  if (handle != nullptr) opened.handles.push_back(handle);
  contexts_changed(lock);
  add_device_bytes(lock, device, static_cast<int64_t>(size.bytes));
  if (trace::records_have_room()) trace::write_record(record::encode(context));
  write_context_event(Op::kContextOpen, opened, context.stack);
  if (nvml::is_loaded() && !own_bytes(after.holders)) {
    trace::note(
        "NVML gives no figure for this process (as under WSL or gVisor, or in a container whose "
        "ranks start "
        "together), so context sizes are estimates and unattributed memory is unknown");
  }
}

bool has_primary(int device) {
  const AccountLock lock;
  return find_primary(lock, device) != nullptr;
}

void discover_primary(int device, bool by_this_call) {
  // In this order: a creation that makes it active is still under way, or else has been recorded.
  if (has_primary(device) || !primary_is_active(device) || device_states[device].creations != 0)
    return;
  record_context(by_this_call ? describe_caller() : record::Context(), device, true, nullptr,
                 nullptr);
}

template <typename Matches>
bool close_matching(Matches matches) {
  // What is live when the job ends stays in its last account.
  if (has_shut_down()) return false;
  const StackId stack = capture_stack(NativeFrames::kAlways).id;
  const AccountLock lock;
  const OpenContext* context = find(lock, matches);
  if (context == nullptr) return false;
  end_captures_of_context(lock, context->id);
  remove_blocks_of_context(lock, context->id);
  remove_handles_of_context(lock, context->id);
  add_device_bytes(lock, context->device, -static_cast<int64_t>(context->bytes));
  write_context_event(Op::kContextClose, *context, stack);
  open_contexts(lock).erase(open_contexts(lock).begin() + (context - open_contexts(lock).data()));
  contexts_changed(lock);
  return true;
}

}  // namespace

ContextCreation::ContextCreation(int device, bool primary) : device_(device), primary_(primary) {
  if (!is_device(device) || (primary && has_primary(device))) return;
  // A context that is already active is not this call's work, but this call does reveal it.
  if (primary) discover_primary(device, true);
  const uint64_t calls_ended = MemoryCall::ended;
  Usage usage = Usage::read(device);
  const AccountLock lock;
  if (device_states[device].creations++ == 0) {
    shared_baseline(lock, device) = {std::move(usage), device_bytes(lock, device), calls_ended};
  }
  before_ = shared_baseline(lock, device);
}

ContextCreation::~ContextCreation() {
  if (before_) --device_states[device_].creations;
}

void ContextCreation::succeeded(CUcontext handle) {
  if (before_) record_context(describe_caller(), device_, primary_, handle, &*before_);
  if (!primary_ || handle == nullptr) return;
  // The context may have been discovered, without its handle.
  const AccountLock lock;
  OpenContext* context = find_primary(lock, device_);
  if (context != nullptr && !has_handle(*context, handle)) context->handles.push_back(handle);
}

Context find_context(CUcontext handle) {
  const AccountLock lock;
  const OpenContext* context =
      find(lock, [&](const OpenContext& open) { return has_handle(open, handle); });
  return context != nullptr ? Context{context->id, context->device} : Context();
}

Context look_up_current_context(CUcontext handle) {
  uint32_t generation = context_generation.load();
  Context context = find_context(handle);
  if (context.id == 0) {
    if (!driver.current_device(&context.device) || !is_device(context.device)) return {};
    discover_primary(context.device, true);
    const AccountLock lock;
    OpenContext* primary = find_primary(lock, context.device);
    // The runtime makes a primary context current before it makes it active.
    if (primary == nullptr) return context;
    if (!has_handle(*primary, handle)) primary->handles.push_back(handle);
    context.id = primary->id;
    generation = context_generation.load();
  }
  ThreadState& thread = this_thread;
  thread.context = handle;
  thread.context_generation = generation;
  thread.context_id = context.id;
  thread.context_device = context.device;
  return context;
}

int stream_device(CUstream stream) {
  CUcontext handle = nullptr;
  const int device = driver.stream_context(stream, &handle) ? find_context(handle).device : -1;
  return device >= 0 ? device : current_context().device;
}

void discover_contexts(bool by_this_call) {
  for (int device = 0; device < gpu_count(); ++device) discover_primary(device, by_this_call);
}

bool close_primary_context(int device, bool was_reset) {
  if (!is_device(device) || (!was_reset && primary_is_active(device))) return false;
  return close_matching(
      [&](const OpenContext& open) { return open.primary && open.device == device; });
}

bool close_context(uint32_t id) {
  return close_matching([&](const OpenContext& open) { return open.id == id; });
}

void witness_context(int device) {
  if (is_device(device))
    device_states[device].cupti_stack = capture_stack(NativeFrames::kAlways).id;
}

void choose_device(int device) {
  ThreadState& thread = this_thread;
  if (device == thread.chosen_device || !is_device(device)) return;
  thread.chosen_device = device;
  thread.choice_stack = capture_stack(NativeFrames::kWithoutPythonLine).id;
  thread.choice_time = now();
  trace::write({.time_ns = thread.choice_time,
                .stack = thread.choice_stack,
                .op = Op::kSelect,
                .device = static_cast<uint16_t>(device)});
}

}  // namespace vramtrace::preload::cuda
