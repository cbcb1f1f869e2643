// Primary and created contexts, each thread's stack of them, and their limits.

#include "simulator/driver/driver.h"
#include "simulator/driver/memory.h"
#include "simulator/driver/streams.h"

namespace vramtrace::simulator {
namespace {

constexpr size_t kDefaultStackBytes = kKiB;
constexpr size_t kLargestStackBytes = 512 * kKiB;

// Plain pointers, so that calls from thread-local destructors still work.
struct Pushed {
  CUcontext context;
  Pushed* below;
};
thread_local CUcontext current = nullptr;
thread_local Pushed* pushed = nullptr;

std::vector<CUcontext>& contexts() { return immortal<std::vector<CUcontext>>(); }

Context& known_context(CUcontext handle) {
  require(std::count(contexts().begin(), contexts().end(), handle), CUDA_ERROR_INVALID_CONTEXT);
  return *handle;
}

void push(CUcontext context) {
  if (current) pushed = new Pushed{current, pushed};
  current = context;
}

void pop() {
  const std::unique_ptr<Pushed> top(pushed);
  current = top ? top->context : nullptr;
  if (top) pushed = top->below;
}

void create(Context& context) {
  static uint64_t last_id = 0;
  context.device->charge(Kind::kContext, 0, settings().context_bytes);
  context.state = {.id = ++last_id,
                   .limits = {{CU_LIMIT_STACK_SIZE, kDefaultStackBytes},
                              {CU_LIMIT_PRINTF_FIFO_SIZE, kMiB},
                              {CU_LIMIT_MALLOC_HEAP_SIZE, 8 * kMiB}}};
  context.active = true;
  ++context.device->account().contexts;
  ++context.device->account().contexts_created;
  Call::afterwards([&context] { announce(ResourceEvent::kContextCreated, &context); });
}

// Memory from pools, graphs and cuMemCreate belongs to no context, and stays.
void tear_down(Context& context) {
  if (!context.active) return;
  Account& account = context.device->account();
  account.device.at_teardown = account.device.now;
  for (Tally& tally : account.kinds) tally.at_teardown = tally.now;
  release_streams(context);
  release_blocks(context);
  release_arrays(context);
  release_external_memory(context);
  release_modules(context);
  charge_handle(context, -context.state.handle_bytes);
  context.device->charge(Kind::kStack, 0, -context.state.stack_bytes);
  context.device->charge(Kind::kContext, 0, -settings().context_bytes);
  for (CUcontext other : contexts()) {
    std::erase(other->state.peers, &context);
    if (other->green && other->device->primary == &context) other->active = false;
  }
  --account.contexts;
  context.active = false;
}

// `choose` names the context to destroy, or null. It is asked again after CUPTI has been told,
// since other threads run meanwhile.
template <class Choose>
CUresult destroy(Choose choose) {
  CUcontext context = nullptr;
  if (CUresult error = api([&] { context = choose(); })) return error;
  if (!context || !context->active) return CUDA_SUCCESS;
  announce(ResourceEvent::kContextDestroyStarting, context);
  return api([&] {
    if (choose()) tear_down(*context);
  });
}

// Every thread that the GPU can hold at once gets its stack up front.
void set_stack_size(Context& context, size_t bytes) {
  require(bytes <= kLargestStackBytes);
  const Device& gpu = *context.device;
  const uint64_t threads =
      device_attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
      device_attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  const uint64_t extra =
      round_up((std::max(bytes, kDefaultStackBytes) - kDefaultStackBytes) * threads, kPageBytes);
  gpu.charge(Kind::kStack, 0, extra - context.state.stack_bytes);
  context.state.stack_bytes = extra;
}

Context& given_or_current(CUcontext handle) {
  return handle ? live_context(handle) : current_context();
}

}  // namespace

Context& new_context(Device& device) { return *contexts().emplace_back(new Context{&device}); }

Context& live_context(CUcontext handle) {
  require(known_context(handle).active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return handle->green ? *handle->device->primary : *handle;
}

Context& current_context() {
  Context* context = current;
  require(context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  require(context->active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context->green ? *context->device->primary : *context;
}

CUcontext current_handle() { return current; }

void charge_handle(Context& context, int64_t bytes) {
  if (bytes == 0) return;
  uint64_t& held = context.state.handle_bytes;
  context.device->charge(Kind::kHandles, 0,
                         round_up(held + bytes, kPageBytes) - round_up(held, kPageBytes));
  held += bytes;
}

void retain(Device& device) {
  if (!device.primary->active) create(*device.primary);
  ++device.retains;
}

CUresult retain_primary(CUcontext* context, CUdevice ordinal) {
  return api([&] {
    CUcontext& out = output(context);
    retain(device(ordinal));
    out = device(ordinal).primary;
  });
}

#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuDevicePrimaryCtxSetFlags

extern "C" {

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice ordinal) {
  return retain_primary(context, ordinal);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal) {
  const CUresult error = api([&] {
    require(device(ordinal).retains > 0, CUDA_ERROR_INVALID_CONTEXT);
    --device(ordinal).retains;
  });
  if (error) return error;
  return destroy([&] { return device(ordinal).retains == 0 ? device(ordinal).primary : nullptr; });
}
CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return cuDevicePrimaryCtxRelease_v2(ordinal);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal) {
  return destroy([&] { return device(ordinal).primary; });
}
CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) { return cuDevicePrimaryCtxReset_v2(ordinal); }

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice ordinal, unsigned flags) {
  return api([&] { device(ordinal).primary->flags = flags; });
}
CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags) {
  return cuDevicePrimaryCtxSetFlags_v2(ordinal, flags);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned* flags, int* active) {
  return api([&] {
    output(flags) = device(ordinal).primary->flags;
    output(active) = device(ordinal).primary->active;
  });
}

CUresult cuCtxCreate_v2(CUcontext* out, unsigned flags, CUdevice ordinal) {
  return api([&] {
    CUcontext& handle = output(out);
    Context& context = new_context(device(ordinal));
    context.flags = flags;
    create(context);
    push(&context);
    handle = &context;
  });
}
CUresult cuCtxCreate_v3(CUcontext* out, CUexecAffinityParam*, int, unsigned flags,
                        CUdevice ordinal) {
  return cuCtxCreate_v2(out, flags, ordinal);
}
CUresult cuCtxCreate_v4(CUcontext* out, CUctxCreateParams*, unsigned flags, CUdevice ordinal) {
  return cuCtxCreate_v2(out, flags, ordinal);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
  const CUresult result = destroy([&] {
    require(&live_context(context) != context->device->primary, CUDA_ERROR_INVALID_CONTEXT);
    return context;
  });
  if (result == CUDA_SUCCESS && current == context) pop();
  return result;
}

CUresult cuCtxAttach(CUcontext* out, unsigned flags) {
  return api([&] {
    require(out && flags == 0);
    ++current_context().state.attachments;
    *out = current;
  });
}

// Creation counts as the first use.
CUresult cuCtxDetach(CUcontext context) {
  bool is_last_use = false;
  const CUresult error = api([&] {
    require(context == current, CUDA_ERROR_INVALID_CONTEXT);
    int& attachments = current_context().state.attachments;
    is_last_use = attachments == 0;
    if (!is_last_use) --attachments;
  });
  return is_last_use ? cuCtxDestroy_v2(context) : error;
}

// These two take no lock: runtimes and recorders call them around every other call.
CUresult cuCtxGetCurrent(CUcontext* context) {
  if (!is_initialised()) return CUDA_ERROR_NOT_INITIALIZED;
  put(context, current);
  return context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuCtxGetDevice(CUdevice* ordinal) {
  if (!is_initialised()) return CUDA_ERROR_NOT_INITIALIZED;
  const Context* context = current;
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  if (!context->active && context != context->device->primary) {
    return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  }
  put(ordinal, context->device->ordinal);
  return ordinal ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuCtxGetDevice_v2(CUdevice* ordinal, CUcontext context) {
  return api([&] { output(ordinal) = given_or_current(context).device->ordinal; });
}

// A primary context may be made current before it exists.
CUresult cuCtxSetCurrent(CUcontext context) {
  return api([&] {
    if (context) {
      current = &known_context(context);
    } else {
      pop();
    }
  });
}
CUresult cuCtxPushCurrent_v2(CUcontext context) {
  return api([&] { push(&known_context(context)); });
}
CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  return api([&] {
    require(current != nullptr, CUDA_ERROR_INVALID_CONTEXT);
    put(context, current);
    pop();
  });
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
  return api([&] { synchronise(given_or_current(context)); });
}
CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return api([&] { output(id) = given_or_current(context).state.id; });
}
CUresult cuCtxGetFlags(unsigned* flags) {
  return api([&] { output(flags) = current_context().flags; });
}
CUresult cuCtxGetApiVersion(CUcontext context, unsigned* version) {
  return api([&] {
    given_or_current(context);
    output(version) = 3020;
  });
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  return api([&] {
    require(limit < CU_LIMIT_MAX, CUDA_ERROR_UNSUPPORTED_LIMIT);
    Context& context = current_context();
    if (limit == CU_LIMIT_STACK_SIZE) set_stack_size(context, value);
    context.state.limits[limit] = value;
  });
}
CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  return api([&] {
    require(limit < CU_LIMIT_MAX, CUDA_ERROR_UNSUPPORTED_LIMIT);
    output(value) = current_context().state.limits[limit];
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return api([&] {
    require(flags == 0);
    require(live_context(peer).device != current_context().device, CUDA_ERROR_INVALID_DEVICE);
    auto& peers = current_context().state.peers;
    require(!std::count(peers.begin(), peers.end(), peer), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    peers.push_back(peer);
  });
}
CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  return api([&] {
    require(std::erase(current_context().state.peers, peer), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  });
}

}  // extern "C"
}  // namespace vramtrace::simulator
