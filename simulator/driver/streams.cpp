#include "simulator/driver/streams.h"

#include "simulator/driver/contents.h"
#include "simulator/driver/memory.h"

namespace vramtrace::simulator {
namespace {

constexpr int kGreatestPriority = -5;

using Streams = Handles<Stream, CUstream>;

// Each context's legacy stream (under thread 0) and per-thread streams.
auto& default_streams() { return immortal<std::map<std::pair<Context*, pthread_t>, Stream>>(); }

uint64_t next_id() {
  static uint64_t last = 0;
  return ++last;
}

Stream& default_stream(Context& context, bool per_thread) {
  Stream& stream = default_streams()[{&context, per_thread ? pthread_self() : 0}];
  if (!stream.context) stream = {.context = &context, .legacy = !per_thread, .id = next_id()};
  return stream;
}

// A stream outlives its green context, but cannot be used or even destroyed.
Stream& created_stream(CUstream handle) {
  Stream& stream = Streams::get(handle);
  if (stream.green) live_context(stream.green);
  return stream;
}

// The handle that a stream was made under, or for a default stream the current one.
CUcontext context_handle_of(CUstream handle) {
  const Stream& stream = find_stream(handle);
  if (!Streams::find(handle)) return current_handle();
  return stream.green ? stream.green : stream.context;
}

// The host may not ask about work that has only been captured.
Stream& stream_to_wait_for(CUstream handle) {
  count_query();
  Stream& stream = find_stream(handle);
  if (capturing_graph(stream)) stream.capture->fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  forbid_during_capture();
  return stream;
}

// Callbacks run on the calling thread, once the stream has reached them.
CUresult call_back(CUstream handle, const std::function<void()>& callback) {
  return api([&] {
    submit(find_stream(handle), [callback](Stream& stream) {
      Call::wait_until(stream.done_at);
      Call::afterwards(callback);
    });
  });
}

}  // namespace

CUstream create_stream(CUcontext context, unsigned flags, int priority) {
  charge_handle(live_context(context), settings().stream_bytes);
  return Streams::add({.context = &live_context(context),
                       .green = context->green ? context : nullptr,
                       .flags = flags,
                       .priority = std::clamp(priority, kGreatestPriority, 0),
                       .id = next_id()});
}

Stream& find_stream(CUstream handle) {
  if (!handle) return default_stream(current_context(), per_thread_stream);
  if (handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
    return default_stream(current_context(), handle == CU_STREAM_PER_THREAD);
  }
  return created_stream(handle);
}

// The legacy stream waits for every blocking stream of its context.
void delay_until(Stream& stream, uint64_t time) {
  stream.done_at = std::max(stream.done_at, time);
  stream.context->state.done_at = std::max(stream.context->state.done_at, time);
  if (!stream.legacy && !(stream.flags & CU_STREAM_NON_BLOCKING)) {
    delay_until(default_stream(*stream.context, false), time);
  }
}

void run_kernel(Stream& stream) {
  const Device& gpu = *stream.context->device;
  ++gpu.account().launches;
  age_contents();
  if (const uint64_t duration = settings().kernel_ns) {
    delay_until(stream, machine().queue(gpu.gpu).push(duration, now_ns()));
  }
}

void synchronise(Context& context) {
  count_query();
  for (const auto& capture : open_captures()) {
    if (capture->streams[0]->context == &context) {
      capture->fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
  }
  Call::wait_until(context.state.done_at);
  trim_pools();
}

void release_streams(Context& context) {
  for (const auto& capture : std::vector(open_captures())) {
    const auto in_context = [&](const Stream* stream) { return stream->context == &context; };
    if (std::ranges::none_of(capture->streams, in_context)) continue;
    Graphs::remove(capture->graph);
    close_capture(capture);
  }
  Streams::remove_if([&](const Stream& stream) { return stream.context == &context; });
  std::erase_if(default_streams(), [&](auto& entry) { return entry.first.first == &context; });
  release_events(context);
}

#undef cuStreamGetCtx

extern "C" {

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return api([&] {
    current_context();
    put(least, 0);
    put(greatest, kGreatestPriority);
  });
}

CUresult cuStreamCreateWithPriority(CUstream* out, unsigned flags, int priority) {
  return api([&] {
    require(out && flags <= CU_STREAM_NON_BLOCKING);
    *out = create_stream(current_handle(), flags, priority);
  });
}
CUresult cuStreamCreate(CUstream* out, unsigned flags) {
  return cuStreamCreateWithPriority(out, flags, 0);
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  return api([&] {
    Stream& stream = created_stream(handle);
    if (stream.capture && stream.capture->streams[0] == &stream) {
      Graphs::remove(stream.capture->graph);
      close_capture(stream.capture);
    } else if (stream.capture) {
      std::erase(stream.capture->streams, &stream);
    }
    charge_handle(*stream.context, -settings().stream_bytes);
    Streams::remove(handle);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return api([&] {
    Call::wait_until(stream_to_wait_for(handle).done_at);
    trim_pools();
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return api([&] {
    return stream_to_wait_for(handle).done_at <= now_ns() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return api([&] { output(context) = context_handle_of(handle); });
}
CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green) {
  return api([&] {
    output(context) = find_stream(handle).context;
    put(green, context_handle_of(handle)->green);
  });
}
CUresult cuStreamGetDevice(CUstream handle, CUdevice* ordinal) {
  return api([&] { output(ordinal) = find_stream(handle).context->device->ordinal; });
}
CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return api([&] { output(flags) = find_stream(handle).flags; });
}
CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  return api([&] { output(priority) = find_stream(handle).priority; });
}
CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return api([&] { output(id) = find_stream(handle).id; });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* data) {
  if (!function) return CUDA_ERROR_INVALID_VALUE;
  return call_back(handle, [=] { function(data); });
}
CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void* data, unsigned) {
  if (!callback) return CUDA_ERROR_INVALID_VALUE;
  return call_back(handle, [=] { callback(handle, CUDA_SUCCESS, data); });
}

}  // extern "C"
}  // namespace vramtrace::simulator
