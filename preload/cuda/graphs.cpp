#include "preload/cuda/graphs.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "preload/cuda/account.h"
#include "preload/cuda/driver.h"

namespace vramtrace::preload::cuda {

namespace {

std::map<CUgraphExec, uint64_t>& graph_sizes(const AccountLock& /*lock*/) {
  static auto& instance = *new std::map<CUgraphExec, uint64_t>;
  return instance;
}

// It takes the nodes in the order in which the driver lists them.
uint64_t most_bytes_of(CUgraph graph) {
  size_t count = 0;
  if (!driver.graph_nodes(graph, nullptr, &count) || count == 0) return 0;
  std::vector<CUgraphNode> nodes(count);
  if (!driver.graph_nodes(graph, nodes.data(), &count)) return 0;
  std::map<CUdeviceptr, uint64_t> live;
  uint64_t bytes = 0;
  uint64_t most = 0;
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    CUDA_MEM_ALLOC_NODE_PARAMS taken = {};
    CUdeviceptr freed = 0;
    driver.node_type(node, &type);
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && driver.allocation_node(node, &taken))
      bytes += live[taken.dptr] = taken.bytesize;
    if (type == CU_GRAPH_NODE_TYPE_MEM_FREE && driver.free_node(node, &freed))
      bytes -= std::exchange(live[freed], 0);
    most = std::max(most, bytes);
  }
  return most;
}

}  // namespace

void measure_graph(CUgraphExec executable, CUgraph graph) {
  const uint64_t bytes = most_bytes_of(graph);
  const AccountLock lock;
  graph_sizes(lock)[executable] = bytes;
}

uint64_t graph_bytes(CUgraphExec executable) {
  const AccountLock lock;
  const auto found = graph_sizes(lock).find(executable);
  return found != graph_sizes(lock).end() ? found->second : 0;
}

void forget_graph(CUgraphExec executable) {
  const AccountLock lock;
  graph_sizes(lock).erase(executable);
}

}  // namespace vramtrace::preload::cuda
