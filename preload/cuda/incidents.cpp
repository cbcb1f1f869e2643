#include "preload/cuda/incidents.h"

#include <map>
#include <set>
#include <tuple>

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

}  // namespace

void write_failure(int device, Memory kind, uint64_t bytes, StackId stack, const Event& tensor) {
  static constinit uint32_t ids = 0;
  if (!is_device(device)) return;
  record::Failure failure;
  if (kind != Memory::kPinned && deserves_details(stack)) {
    sample_memory(device, 0);
    Usage usage = Usage::read(device);
    failure = {0, usage.device_bytes, own_bytes(usage.holders), std::move(usage.holders)};
    translate_own_pid(failure.holders);
    const AccountLock lock;
    failure.id = ++ids;
    trace::write_record(record::encode(failure));
  }
  trace::write({.address = failure.id,
                .amount = bytes,
                .stack = stack,
                .op = Op::kFail,
                .detail = detail_of(kind),
                .device = static_cast<uint16_t>(device),
                .flags = tensor.flags,
                .shape = tensor.shape,
                .layer = tensor.layer});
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
