#include "preload/cuda/incidents.h"

#include <map>
#include <set>
#include <tuple>

#include "preload/cuda/collectives.h"
#include "preload/cuda/contexts.h"
#include "preload/cuda/sampler.h"
#include "preload/stacks/capture.h"
#include "preload/writer/trace.h"

namespace vramtrace::preload::cuda {

namespace {

// A loop of retries must not spend its time in NVML.
bool deserves_details(StackId stack) {
  struct History {
    uint32_t failures = 0;
    uint64_t last_detailed = 0;
  };
  constexpr uint32_t kFirstFailures = 16;
  static auto& histories = *new std::map<StackId, History>;
  const AccountLock lock;
  History& history = histories[stack];
  if (++history.failures > kFirstFailures && now() - history.last_detailed < 10 * kSecond)
    return false;
  history.last_detailed = now();
  return trace::records_have_room();
}

// The GPU is in the id, so that a thread has only that to remember.
int device_of_failure(uint32_t id) { return static_cast<int>(id % format::kMaxDevices); }

void write_holders(uint32_t id) {
  const int device = device_of_failure(id);
  sample_memory(device, 0);
  Usage usage = Usage::read(device);
  record::Failure failure = {id, usage.device_bytes, own_bytes(usage.holders),
                             std::move(usage.holders)};
  translate_own_pid(failure.holders);
  trace::write_record(record::encode(failure));
}

}  // namespace

void write_failure(int device, Memory kind, uint64_t bytes, const Call& call,
                   const Event& details) {
  static constinit std::atomic<uint32_t> count = 0;
  if (!is_device(device)) return;
  ++this_thread.failures;
  // Only PyTorch says when it gives up, so a pool's failure is the job's.
  if (call.owner == Owner::kJobPool && kind == Memory::kCache) kind = Memory::kDirect;
  const bool has_record = kind != Memory::kPinned && deserves_details(call.stack) &&
                          count < format::kMaxId / format::kMaxDevices;
  const uint32_t id = has_record ? ++count * format::kMaxDevices + device : 0;
  this_thread.unlisted_failure = call.has_allocators_lock ? id : 0;
  if (has_record && call.has_allocators_lock) {
    trace::write_record(record::encode(record::Failure{id, nvml::device_bytes(device)}));
  } else if (has_record) {
    write_holders(id);
  }
  trace::write({.address = id,
                .amount = bytes,
                .stack = call.stack,
                .op = Op::kFail,
                .detail = detail_of(kind),
                .device = static_cast<uint16_t>(device),
                .flags = details.flags,
                .shape = details.shape,
                .layer = details.layer});
}

void write_unsized_failure() {
  const int device = current_context().device;
  const Captured captured = capture_memory_stack(NativeFrames::kAlways);
  write_failure(device >= 0 ? device : std::max(0, this_thread.chosen_device), Memory::kDirect, 0,
                {.stack = captured.id, .has_allocators_lock = captured.in_torch_allocator},
                {.flags = kUnsized});
}

void complete_failure() {
  if (const uint32_t id = std::exchange(this_thread.unlisted_failure, 0)) write_holders(id);
}

void write_sharing(record::Sharing::Kind kind, int device, int peer_device) {
  static auto& written = *new std::set<std::tuple<record::Sharing::Kind, int, int, StackId>>;
  if (!is_device(device)) return;
  record::Sharing sharing = {kind, static_cast<uint32_t>(device), std::nullopt,
                             capture_stack(NativeFrames::kAlways).id};
  if (peer_device >= 0) sharing.peer_device = peer_device;
  const AccountLock lock;
  if (written.emplace(kind, device, peer_device, sharing.stack).second) {
    trace::write_record(record::encode(sharing));
  }
}

}  // namespace vramtrace::preload::cuda
