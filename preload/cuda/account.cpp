#include "preload/cuda/account.h"

#include <array>

#include "preload/cuda/job_pools.h"
#include "preload/writer/trace.h"
#include "proto/format.h"

namespace vramtrace::preload::cuda {

namespace {

constinit std::array<uint64_t, format::kMaxDevices> counted = {};
constinit std::array<uint64_t, format::kMaxDevices> managed = {};
constinit std::atomic<uint64_t> synthetic_addresses = 0;

void write(Op op, Memory kind, const Extent& extent, const Call& call) {
  trace::write({.time_ns = call.end_time,
                .address = extent.address,
                .amount = extent.bytes,
                .duration_us = kind == extent.kind ? call.duration_us : 0,
                .stack = call.stack,
                .op = op,
                .detail = detail_of(kind),
                .device = static_cast<uint16_t>(extent.device)});
}

void count(const Extent& extent, int64_t sign) {
  if (extent.kind != Memory::kCache && extent.kind != Memory::kDirect) return;
  (extent.is_managed ? managed : counted)[extent.device] += sign * extent.bytes;
}

}  // namespace

// PyTorch can stop caching at any time, and its cache takes whole mebibytes only.
Extent device_extent(uint64_t address, uint64_t bytes, int device, Owner owner) {
  if (owner == Owner::kJob) return {address, bytes, device, Memory::kDirect};
  if (owner == Owner::kJobPool) return {address, bytes, device, Memory::kCache, false, false, true};
  const bool is_tensor = owner == Owner::kTorchTensor || bytes % (uint64_t{1} << 20) != 0;
  return {address, bytes, device, Memory::kCache, is_tensor};
}

void write_alloc(const AccountLock& lock, const Extent& extent, const Call& call) {
  count(extent, 1);
  if (extent.is_for_job_pool) grow_job_pool(lock, extent);
  write(Op::kAlloc, extent.kind, extent, call);
  if (extent.is_also_tensor) write(Op::kAlloc, Memory::kTensor, extent, call);
}

void write_free(const AccountLock& lock, const Extent& extent, const Call& call) {
  count(extent, -1);
  if (extent.is_for_job_pool) shrink_job_pool(lock, extent);
  if (extent.is_also_tensor) write(Op::kFree, Memory::kTensor, extent, call);
  write(Op::kFree, extent.kind, extent, call);
}

void add_device_bytes(const AccountLock& /*lock*/, int device, int64_t bytes) {
  counted[device] += bytes;
}

uint64_t device_bytes(const AccountLock& /*lock*/, int device) { return counted[device]; }
uint64_t managed_bytes(const AccountLock& /*lock*/, int device) { return managed[device]; }

uint64_t new_synthetic_address() { return kSyntheticAddress | ++synthetic_addresses; }

void Level::set(const AccountLock& lock, uint64_t bytes, StackId stack) {
  if (bytes == bytes_) return;
  const MemoryCall change;
  while (bytes_ > bytes) {
    const Rise last = rises_.back();
    rises_.pop_back();
    bytes_ -= last.extent.bytes;
    write_free(lock, last.extent, {stack});
    if (bytes_ < bytes) rise(lock, bytes - bytes_, last.stack);
  }
  if (bytes_ < bytes) rise(lock, bytes - bytes_, stack);
}

void Level::rise(const AccountLock& lock, uint64_t bytes, StackId stack) {
  rises_.push_back({{new_synthetic_address(), bytes, device_, kind_}, stack});
  bytes_ += bytes;
  write_alloc(lock, rises_.back().extent, {stack});
}

}  // namespace vramtrace::preload::cuda
