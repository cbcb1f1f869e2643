// What a graph's allocation nodes ask for, which a launch that fails does not say.
#pragma once

#include <cstdint>

#include "preload/cuda/api.h"

namespace vramtrace::preload::cuda {

void measure_graph(CUgraphExec executable, CUgraph graph);
// The most at once. 0 when that is unknown.
uint64_t graph_bytes(CUgraphExec executable);
void forget_graph(CUgraphExec executable);

}  // namespace vramtrace::preload::cuda
