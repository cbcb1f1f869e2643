// Stream capture and its rules.

#include <utility>

#include "simulator/driver/streams.h"

namespace vramtrace::simulator {
namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// The legacy stream would have to wait for a blocking stream that is only being captured.
Capture* capture_blocking(const Stream& legacy) {
  for (const auto& capture : open_captures()) {
    for (const Stream* stream : capture->streams) {
      if (stream->context == legacy.context && !(stream->flags & CU_STREAM_NON_BLOCKING)) {
        return capture.get();
      }
    }
  }
  return nullptr;
}

bool forbids_unsafe_calls(const Capture& capture) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (pthread_equal(capture.thread, pthread_self())) {
    return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  }
  return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
         thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult verdict(const Capture& capture, Stream& origin) {
  if (capture.invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  for (Stream* stream : capture.streams) {
    if (origin.progress[stream] < stream->progress[stream]) {
      return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    }
  }
  return CUDA_SUCCESS;
}

// Into a new graph, unless one is given.
void begin_capture(CUstream handle, CUstreamCaptureMode mode, CUgraph graph) {
  static uint64_t last_id = 0;
  Stream& stream = find_stream(handle);
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  require(!stream.legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
  stream.capture = std::make_shared<Capture>(
      Capture{++last_id, mode, pthread_self(), graph ? graph : Graphs::add({}), {&stream}});
  open_captures().push_back(stream.capture);
}

}  // namespace

std::vector<std::shared_ptr<Capture>>& open_captures() {
  return immortal<std::vector<std::shared_ptr<Capture>>>();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the caller's reference may be cleared here.
void close_capture(std::shared_ptr<Capture> capture) {
  for (Stream* stream : capture->streams) {
    stream->capture.reset();
    stream->progress.clear();
  }
  std::erase(open_captures(), capture);
}

Graph* capturing_graph(Stream& stream) {
  if (Capture* capture = stream.legacy ? capture_blocking(stream) : nullptr) {
    capture->fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  if (!stream.capture) return nullptr;
  require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  ++stream.progress[&stream];
  return &Graphs::get(stream.capture->graph);
}

void forbid_during_capture() {
  bool forbidden = false;
  for (const auto& capture : open_captures()) {
    if (forbids_unsafe_calls(*capture)) capture->invalidated = forbidden = true;
  }
  require(!forbidden, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void count_query() { this_process().queries_during_capture += !open_captures().empty(); }

#undef cuStreamBeginCapture
#undef cuStreamGetCaptureInfo

extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return api([&] {
    require(output(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
    std::swap(*mode, thread_mode);
  });
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
  return api([&] { begin_capture(handle, mode, nullptr); });
}
CUresult cuStreamBeginCaptureToGraph(CUstream handle, CUgraph graph, const CUgraphNode*,
                                     const CUgraphEdgeData*, size_t, CUstreamCaptureMode mode) {
  return api([&] {
    Graphs::get(graph, CUDA_ERROR_INVALID_VALUE);
    for (const auto& capture : open_captures())
      require(capture->graph != graph, CUDA_ERROR_ILLEGAL_STATE);
    begin_capture(handle, mode, graph);
  });
}
CUresult cuStreamBeginCapture(CUstream handle) {
  return cuStreamBeginCapture_v2(handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return api([&] {
    Stream& stream = find_stream(handle);
    const auto capture = stream.capture;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    if (capture->streams[0] != &stream) capture->fail(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                pthread_equal(capture->thread, pthread_self()),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    const CUresult result = verdict(*capture, stream);
    close_capture(capture);
    if (result != CUDA_SUCCESS) Graphs::remove(capture->graph);
    put(graph, result == CUDA_SUCCESS ? capture->graph : nullptr);
    return result;
  });
}

// Graphs here keep no edges, so a capture has no dependencies to report.
CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies,
                                   const CUgraphEdgeData** edges, size_t* count) {
  return api([&] {
    const Stream& stream = find_stream(handle);
    require(!stream.legacy || !capture_blocking(stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    output(status) = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!stream.capture) return;
    *status = stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    put(id, stream.capture->id);
    put(graph, stream.capture->graph);
    put(dependencies, nullptr);
    put(edges, nullptr);
    put(count, 0);
  });
}
CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies,
                                   size_t* count) {
  return cuStreamGetCaptureInfo_v3(handle, status, id, graph, dependencies, nullptr, count);
}
CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id) {
  return cuStreamGetCaptureInfo_v2(handle, status, id, nullptr, nullptr, nullptr);
}
CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return cuStreamGetCaptureInfo(handle, status, nullptr);
}

}  // extern "C"
}  // namespace vramtrace::simulator
