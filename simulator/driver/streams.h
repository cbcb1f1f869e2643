// Streams, and the two things that can happen to work given to one: it runs, or it is captured.
#pragma once

#include <pthread.h>

#include <map>

#include "simulator/driver/driver.h"

namespace vramtrace::simulator {

struct Stream;
using Operation = std::function<void(Stream&)>;

struct Graph {
  struct Node {
    Operation run;
    Device* device = nullptr;  // Where it allocates or, with negative bytes, frees.
    int64_t bytes = 0;
    CUdeviceptr base = 0;
    std::vector<std::shared_ptr<Node>> children;  // Of a child graph.
  };
  std::vector<std::shared_ptr<Node>> nodes;  // In an order that respects their dependencies.
  std::vector<CUdeviceptr> allocations;
  std::vector<std::shared_ptr<void>> user_objects;

  CUgraphNode add(Operation operation);
  // The address is fixed now; memory comes with each launch.
  CUgraphNode add_allocation(Device& device, uint64_t bytes, CUdeviceptr* address);
  CUgraphNode add_free(CUdeviceptr address);
};
using Graphs = Handles<Graph, CUgraph>;

// How many of each stream's captured operations something depends on.
using Progress = std::map<const Stream*, uint64_t>;

struct Capture {
  uint64_t id;
  CUstreamCaptureMode mode;
  pthread_t thread;
  CUgraph graph;
  std::vector<Stream*> streams;  // The first is the one that began it.
  bool invalidated = false;

  // Breaking a rule spoils the whole capture.
  [[noreturn]] void fail(CUresult error) {
    invalidated = true;
    throw Failure{error};
  }
};

struct Stream {
  Context* context;
  CUcontext green = nullptr;  // The green context that it was made in, if any.
  unsigned flags = 0;
  int priority = 0;
  bool legacy = false;
  uint64_t id = 0;
  uint64_t done_at = 0;
  std::shared_ptr<Capture> capture;
  Progress progress;
};

CUstream create_stream(CUcontext context, unsigned flags, int priority);
Stream& find_stream(CUstream handle);
// The graph that takes this stream's work, or null if the work runs now.
Graph* capturing_graph(Stream& stream);

template <class Work>
void submit(Stream& stream, const Work& work) {
  if (Graph* graph = capturing_graph(stream)) {
    graph->add(work);
  } else {
    work(stream);
  }
}

void run_kernel(Stream& stream);
void delay_until(Stream& stream, uint64_t time);
void synchronise(Context& context);

std::vector<std::shared_ptr<Capture>>& open_captures();
void close_capture(std::shared_ptr<Capture> capture);
// For calls that CUDA deems unsafe: fails, and invalidates the captures that forbid them.
void forbid_during_capture();
// Counts a question that a recorder must not ask while a capture is open.
void count_query();

void release_events(Context& context);

}  // namespace vramtrace::simulator
