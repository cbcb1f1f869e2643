// Calls that make and destroy streams, events, modules and graphs.
#pragma once

#include "preload/cuda/graphs.h"
#include "preload/cuda/handles.h"
#include "preload/hooks/context_handlers.h"
#include "preload/hooks/memory_handlers.h"

namespace vramtrace::preload::hooks {

// In every ABI the new handle comes first.
template <Handle kKind, typename Base>
struct Make : Base {
  void after(int result, auto* handle, auto... rest) {
    Base::after(result, handle, rest...);
    if (result != kSuccess) return;
    cuda::add_handle(kKind, *handle, cuda::current_context(),
                     capture_stack(NativeFrames::kWithoutPythonLine).id);
  }
};
using CreateStream = Make<Handle::kStream, TouchContext>;
using CreateEvent = Make<Handle::kEvent, TouchContext>;
using LoadModule = Make<Handle::kModule, GrowContext>;

// The runtime loads one for each image that it has, before any context, and none takes memory yet.
struct LoadLibrary : Handler {
  static void after(int result, const CUlibrary* library, auto... /*rest*/) {
    if (result != kSuccess || cuda::devices_open == 0) return;
    cuda::add_handle(Handle::kModule, *library, {0, cuda::current_context().device},
                     capture_stack(NativeFrames::kWithoutPythonLine).id);
  }
};

struct InstantiateGraph : Make<Handle::kGraph, GrowContext> {
  void after(int result, CUgraphExec* executable, CUgraph graph, auto... /*rest*/) {
    Make::after(result, executable);
    if (result == kSuccess && cuda::has_graph_memory()) cuda::measure_graph(*executable, graph);
  }
};

template <Handle kKind, typename Base = Handler>
struct Unmake : Base {
  static constexpr bool kCleansUp = true;
  void before(auto* handle) {
    cuda::remove_handle(kKind, handle);
    Base::before(handle);
  }
};
using DestroyStream = Unmake<Handle::kStream, EndStreamsCapture>;
using DestroyEvent = Unmake<Handle::kEvent>;
using UnloadModule = Unmake<Handle::kModule>;

struct DestroyGraph : Unmake<Handle::kGraph, ResizePools> {
  void before(CUgraphExec executable) {
    cuda::forget_graph(executable);
    Unmake::before(executable);
  }
};

}  // namespace vramtrace::preload::hooks
