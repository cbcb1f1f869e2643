// Events: a point in a stream's work, or in a capture.

#include <cstring>

#include "simulator/driver/memory.h"
#include "simulator/driver/streams.h"

namespace vramtrace::simulator {
namespace {

struct Event {
  Context* context;
  unsigned flags;
  uint64_t time = 0;  // 0 until it is recorded.
  std::weak_ptr<Capture> capture;
  Progress progress;
};
using Events = Handles<Event, CUevent>;

Event& event_to_wait_for(CUevent handle) {
  count_query();
  Event& event = Events::get(handle);
  if (const auto capture = event.capture.lock()) capture->fail(CUDA_ERROR_CAPTURED_EVENT);
  forbid_during_capture();
  return event;
}

// Waiting for a captured event draws the stream into the capture.
void join_capture(Stream& stream, const std::shared_ptr<Capture>& capture, const Event& event) {
  if (stream.legacy) capture->fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.capture) {
    stream.capture = capture;
    capture->streams.push_back(&stream);
  } else if (stream.capture != capture) {
    capture->invalidated = true;
    stream.capture->fail(CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  for (const auto& [other, count] : event.progress) {
    stream.progress[other] = std::max(stream.progress[other], count);
  }
}

}  // namespace

void release_events(Context& context) {
  Events::remove_if([&](const Event& event) { return event.context == &context; });
}

#undef cuEventElapsedTime

extern "C" {

CUresult cuEventCreate(CUevent* out, unsigned flags) {
  return api([&] {
    require(out && (!(flags & CU_EVENT_INTERPROCESS) || (flags & CU_EVENT_DISABLE_TIMING)));
    charge_handle(current_context(), settings().event_bytes);
    *out = Events::add({&current_context(), flags});
  });
}

CUresult cuEventDestroy_v2(CUevent handle) {
  return api([&] {
    charge_handle(*Events::get(handle).context, -settings().event_bytes);
    Events::remove(handle);
  });
}

CUresult cuEventRecordWithFlags(CUevent handle, CUstream stream_handle, unsigned flags) {
  return api([&] {
    Event& event = Events::get(handle);
    Stream& stream = find_stream(stream_handle);
    require(event.context == stream.context, CUDA_ERROR_INVALID_HANDLE);
    event.capture.reset();
    if (stream.capture && !(flags & CU_EVENT_RECORD_EXTERNAL)) {
      event.capture = stream.capture;
      event.progress = stream.progress;
      return;
    }
    submit(stream, [handle](Stream& running) {
      if (Event* target = Events::find(handle)) target->time = std::max(running.done_at, now_ns());
    });
  });
}
CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return cuEventRecordWithFlags(handle, stream, 0);
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
  return api([&] {
    const Event& event = Events::get(handle);
    Stream& stream = find_stream(stream_handle);
    if (const auto capture = event.capture.lock()) return join_capture(stream, capture, event);
    if (stream.capture && event.time > now_ns() && !(flags & CU_EVENT_WAIT_EXTERNAL)) {
      stream.capture->fail(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    }
    delay_until(stream, event.time);
  });
}

CUresult cuEventQuery(CUevent handle) {
  return api([&] {
    return event_to_wait_for(handle).time <= now_ns() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return api([&] {
    Call::wait_until(event_to_wait_for(handle).time);
    trim_pools();
  });
}

CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) {
  return api([&] {
    const Event& first = Events::get(start);
    const Event& last = Events::get(end);
    require(first.time && last.time && !((first.flags | last.flags) & CU_EVENT_DISABLE_TIMING),
            CUDA_ERROR_INVALID_HANDLE);
    require(std::max(first.time, last.time) <= now_ns(), CUDA_ERROR_NOT_READY);
    output(milliseconds) = static_cast<float>(int64_t(last.time - first.time)) / 1e6F;
  });
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

// Another process's event is always complete: no data crosses with it.
CUresult cuIpcGetEventHandle(CUipcEventHandle* out, CUevent handle) {
  return api([&] {
    require(Events::get(handle).flags & CU_EVENT_INTERPROCESS, CUDA_ERROR_INVALID_HANDLE);
    output(out) = {"vramtrace event"};
  });
}
CUresult cuIpcOpenEventHandle(CUevent* out, CUipcEventHandle) {
  return cuEventCreate(out, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
}

}  // extern "C"
}  // namespace vramtrace::simulator
