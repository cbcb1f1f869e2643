// Graphs: lists of operations to replay, and the memory of their allocation nodes.

#include "simulator/driver/memory.h"
#include "simulator/driver/streams.h"

namespace vramtrace::simulator {
namespace {

struct Executable {
  Graph graph;
  bool frees_on_launch;
};
using Executables = Handles<Executable, CUgraphExec>;

// The user's references count as one owner; each graph that retains the object is another.
struct UserObject {
  std::shared_ptr<void> object;
  unsigned references;
};
using UserObjects = Handles<UserObject, CUuserObject>;

struct NodeMemory {
  Device* device;
  uint64_t bytes;
};
// The addresses of all allocation nodes. They are never given out again.
auto& node_memory() { return immortal<std::map<CUdeviceptr, NodeMemory>>(); }

Graph& find_graph(CUgraph handle) { return Graphs::get(handle, CUDA_ERROR_INVALID_VALUE); }

// Takes the memory that a launch needs at its highest, so that it cannot fail half way.
void back_with_memory(const Graph& graph) {
  std::map<Device*, std::pair<int64_t, int64_t>> level_and_highest;
  for (const auto& node : graph.nodes) {
    if (!node->device) continue;
    auto& [level, highest] = level_and_highest[node->device];
    level += node->bytes;
    highest = std::max(highest, level);
  }
  for (const auto& [gpu, bytes] : level_and_highest) graph_pool(*gpu).reserve(bytes.second);
}

CUgraphNode add_memory_node(Graph& graph, CUdeviceptr base, int sign, Operation operation) {
  CUgraphNode handle = graph.add(std::move(operation));
  graph.nodes.back()->device = node_memory()[base].device;
  graph.nodes.back()->base = base;
  graph.nodes.back()->bytes = sign * round_up(node_memory()[base].bytes, kAlignment);
  return handle;
}

const Graph::Node& find_node(CUgraphNode handle) {
  return output(reinterpret_cast<const Graph::Node*>(handle));
}

template <class Add>
CUresult add_node(CUgraphNode* out, CUgraph handle, Add add) {
  return api([&] {
    require(out != nullptr);
    *out = add(find_graph(handle));
  });
}

template <class Parameters>
CUresult add_allocation_node(CUgraphNode* out, CUgraph handle, Parameters* request) {
  return add_node(out, handle, [&](Graph& graph) {
    require(request && request->bytesize > 0 &&
            request->poolProps.location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    require_plausible(request->bytesize);
    return graph.add_allocation(device(request->poolProps.location.id), request->bytesize,
                                &request->dptr);
  });
}

}  // namespace

CUgraphNode Graph::add(Operation operation) {
  nodes.push_back(std::make_shared<Node>(Node{std::move(operation)}));
  return reinterpret_cast<CUgraphNode>(nodes.back().get());
}

CUgraphNode Graph::add_allocation(Device& device, uint64_t bytes, CUdeviceptr* address) {
  const CUdeviceptr base = *address = take_addresses(bytes);
  node_memory()[base] = {&device, bytes};
  allocations.push_back(base);
  return add_memory_node(*this, base, 1, [&device, base, bytes](Stream&) {
    graph_pool(device).take(bytes);
    add_block({base, bytes, Kind::kGraph, &device, nullptr, &graph_pool(device)});
  });
}

CUgraphNode Graph::add_free(CUdeviceptr address) {
  require(node_memory().contains(address));
  return add_memory_node(*this, address, -1, [address](Stream&) { free_block(block_at(address)); });
}

#undef cuGraphAddNode
#undef cuGraphAddKernelNode
#undef cuGraphInstantiate

extern "C" {

CUresult cuGraphCreate(CUgraph* out, unsigned flags) {
  return api([&] {
    require(out && flags == 0);
    *out = Graphs::add({});
  });
}
CUresult cuGraphDestroy(CUgraph handle) {
  return api([&] {
    find_graph(handle);
    for (const auto& capture : open_captures()) {
      require(capture->graph != handle, CUDA_ERROR_ILLEGAL_STATE);
    }
    Graphs::remove(handle);
  });
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  return api([&] {
    const auto& all = find_graph(handle).nodes;
    for (size_t i = 0; nodes && i < output(count); ++i) {
      nodes[i] = i < all.size() ? reinterpret_cast<CUgraphNode>(all[i].get()) : nullptr;
    }
    output(count) = nodes ? std::min(*count, all.size()) : all.size();
  });
}

// Only the nodes of memory are told apart.
CUresult cuGraphNodeGetType(CUgraphNode handle, CUgraphNodeType* type) {
  return api([&] {
    const int64_t bytes = find_node(handle).bytes;
    output(type) = bytes == 0  ? CU_GRAPH_NODE_TYPE_KERNEL
                   : bytes > 0 ? CU_GRAPH_NODE_TYPE_MEM_ALLOC
                               : CU_GRAPH_NODE_TYPE_MEM_FREE;
  });
}
CUresult cuGraphMemAllocNodeGetParams(CUgraphNode handle, CUDA_MEM_ALLOC_NODE_PARAMS* out) {
  return api([&] {
    const Graph::Node& node = find_node(handle);
    require(node.bytes > 0);
    output(out) = {.bytesize = node_memory()[node.base].bytes, .dptr = node.base};
    out->poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    out->poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, node.device->ordinal};
  });
}
CUresult cuGraphMemFreeNodeGetParams(CUgraphNode handle, CUdeviceptr* out) {
  return api([&] {
    require(find_node(handle).bytes < 0);
    output(out) = find_node(handle).base;
  });
}

// A node can depend only on older ones, so running nodes in order of creation respects every edge.
CUresult cuGraphAddEmptyNode(CUgraphNode* out, CUgraph handle, const CUgraphNode*, size_t) {
  return add_node(out, handle, [](Graph& graph) { return graph.add([](Stream&) {}); });
}
CUresult cuGraphAddKernelNode_v2(CUgraphNode* out, CUgraph handle, const CUgraphNode*, size_t,
                                 const CUDA_KERNEL_NODE_PARAMS*) {
  return add_node(out, handle, [](Graph& graph) { return graph.add(run_kernel); });
}
CUresult cuGraphAddMemAllocNode(CUgraphNode* out, CUgraph handle, const CUgraphNode*, size_t,
                                CUDA_MEM_ALLOC_NODE_PARAMS* request) {
  return add_allocation_node(out, handle, request);
}
CUresult cuGraphAddMemFreeNode(CUgraphNode* out, CUgraph handle, const CUgraphNode*, size_t,
                               CUdeviceptr address) {
  return add_node(out, handle, [&](Graph& graph) { return graph.add_free(address); });
}

CUresult cuGraphAddNode(CUgraphNode* out, CUgraph handle, const CUgraphNode*, size_t,
                        CUgraphNodeParams* request) {
  if (!request) return CUDA_ERROR_INVALID_VALUE;
  switch (request->type) {
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return cuGraphAddEmptyNode(out, handle, nullptr, 0);
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return cuGraphAddKernelNode_v2(out, handle, nullptr, 0, nullptr);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return add_allocation_node(out, handle, &request->alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return cuGraphAddMemFreeNode(out, handle, nullptr, 0, request->free.dptr);
    default:
      return api([] { not_modelled("This type of node in cuGraphAddNode"); });
  }
}
CUresult cuGraphAddNode_v2(CUgraphNode* out, CUgraph handle, const CUgraphNode* dependencies,
                           const CUgraphEdgeData*, size_t count, CUgraphNodeParams* request) {
  return cuGraphAddNode(out, handle, dependencies, count, request);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph handle, unsigned long long flags) {
  return api([&] {
    require(out != nullptr);
    *out = Executables::add(
        {find_graph(handle), (flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0});
  });
}
CUresult cuGraphInstantiate_v2(CUgraphExec* out, CUgraph handle, CUgraphNode*, char*, size_t) {
  return cuGraphInstantiateWithFlags(out, handle, 0);
}

// What a launch allocated and did not free outlives the graph.
CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return api([&] { Executables::remove(handle); });
}

CUresult cuGraphUpload(CUgraphExec handle, CUstream stream) {
  return api([&] {
    find_stream(stream);
    back_with_memory(Executables::get(handle, CUDA_ERROR_INVALID_VALUE).graph);
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  return api([&] {
    const Executable& executable = Executables::get(handle, CUDA_ERROR_INVALID_VALUE);
    Stream& stream = find_stream(stream_handle);
    if (capturing_graph(stream)) stream.capture->fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    for (const CUdeviceptr base : executable.graph.allocations) {
      if (!blocks().contains(base)) continue;
      require(executable.frees_on_launch);
      free_block(block_at(base));
    }
    back_with_memory(executable.graph);
    for (const auto& node : executable.graph.nodes) node->run(stream);
  });
}

CUresult cuDeviceGraphMemTrim(CUdevice ordinal) {
  return api([&] { graph_pool(device(ordinal)).trim(0); });
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute,
                                      void* value) {
  return api([&] {
    count_query();
    const Pool& pool = graph_pool(device(ordinal));
    const uint64_t values[] = {pool.used, pool.used_high, pool.reserved, pool.reserved_high};
    require(attribute <= CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
    output(static_cast<uint64_t*>(value)) = values[attribute];
  });
}

CUresult cuDeviceSetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute, void*) {
  return api([&] {
    Pool& pool = graph_pool(device(ordinal));
    if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) return void(pool.used_high = pool.used);
    require(attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
    pool.reserved_high = pool.reserved;
  });
}

CUresult cuUserObjectCreate(CUuserObject* out, void* data, CUhostFn destroy, unsigned count,
                            unsigned) {
  return api([&] {
    require(out && destroy && count > 0);
    const auto deleter = [destroy](void* pointer) { Call::afterwards([=] { destroy(pointer); }); };
    *out = UserObjects::add({{data, deleter}, count});
  });
}

CUresult cuUserObjectRetain(CUuserObject handle, unsigned count) {
  return api([&] { UserObjects::get(handle).references += count; });
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned count) {
  return api([&] {
    unsigned& references = UserObjects::get(handle).references;
    require(count <= references);
    references -= count;
    if (references == 0) UserObjects::remove(handle);
  });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject handle, unsigned count,
                                 unsigned flags) {
  const CUresult error =
      api([&] { find_graph(graph).user_objects.push_back(UserObjects::get(handle).object); });
  return error || !(flags & CU_GRAPH_USER_OBJECT_MOVE) ? error : cuUserObjectRelease(handle, count);
}

}  // extern "C"
}  // namespace vramtrace::simulator
