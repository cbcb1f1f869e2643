#include "preload/hooks/context_handlers.h"

#include <map>
#include <set>

namespace vramtrace::preload::hooks {

namespace {

std::map<CUgreenCtx, CUdevice>& green_devices(const cuda::AccountLock& /*lock*/) {
  static auto& instance = *new std::map<CUgreenCtx, CUdevice>;
  return instance;
}

// A context's id, once for each cuCtxAttach that has not been undone.
std::multiset<uint32_t>& attachments(const cuda::AccountLock& /*lock*/) {
  static auto& instance = *new std::multiset<uint32_t>;
  return instance;
}

int green_device(CUgreenCtx green) {
  const cuda::AccountLock lock;
  const auto found = green_devices(lock).find(green);
  return found != green_devices(lock).end() ? found->second : -1;
}

}  // namespace

void CreateGreenContext::after(int result, const CUgreenCtx* green, CUdevResourceDesc /*resources*/,
                               CUdevice device, unsigned /*flags*/) {
  finish(result, nullptr);
  if (result != kSuccess) return;
  const cuda::AccountLock lock;
  green_devices(lock)[*green] = device;
}

void CreateGreenStream::after(int result, const CUstream* stream, CUgreenCtx green,
                              unsigned /*flags*/, int /*priority*/) {
  CUcontext handle = nullptr;
  if (result != kSuccess || !cuda::driver.stream_context(*stream, &handle)) return;
  const int device = green_device(green);
  // The primary context is active, so this only gives it one more handle.
  cuda::ContextCreation(device, true).succeeded(handle);
  cuda::count_touch(device);
}

void DestroyGreenContext::before(CUgreenCtx green) {
  begin();
  const cuda::AccountLock lock;
  green_devices(lock).erase(green);
}

void AttachContext::after(int result, const CUcontext* /*handle*/, unsigned /*flags*/) {
  if (result != kSuccess) return;
  const uint32_t id = cuda::current_context().id;
  const cuda::AccountLock lock;
  attachments(lock).insert(id);
}

void DetachContext::before(CUcontext handle) {
  destroy.before(handle);
  const cuda::AccountLock lock;
  was_attached = !attachments(lock).extract(destroy.context.id).empty();
}

void DetachContext::after(int result, CUcontext handle) {
  if (!was_attached) return destroy.after(result, handle);
  if (result == kSuccess) return;
  const cuda::AccountLock lock;
  attachments(lock).insert(destroy.context.id);
}

}  // namespace vramtrace::preload::hooks
