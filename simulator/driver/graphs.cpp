// Graphs: lists of operations to replay, and the memory of their allocation nodes.

#include "simulator/driver/contents.h"
#include "simulator/driver/memory.h"
#include "simulator/driver/streams.h"

namespace vramtrace::simulator {
namespace {

using Nodes = std::vector<std::shared_ptr<Graph::Node>>;

struct Executable {
  Graph graph;
  bool frees_on_launch;
  // What each node does here. An update changes this, and leaves the graph as it is.
  std::unordered_map<const Graph::Node*, Operation> operations;

  // Takes the operations of `from`, which has the shape of `nodes`.
  void update(const Nodes& nodes, const Nodes& from) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      operations[nodes[i].get()] = from[i]->run;
      update(nodes[i]->children, from[i]->children);
    }
  }

  void run(const Nodes& nodes, Stream& stream) const {
    for (const auto& node : nodes) {
      operations.at(node.get())(stream);
      run(node->children, stream);
    }
  }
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

Operation copy_operation(const CUDA_MEMCPY3D* request) {
  const CUDA_MEMCPY3D& p = output(request);
  if (p.srcMemoryType == CU_MEMORYTYPE_ARRAY || p.dstMemoryType == CU_MEMORYTYPE_ARRAY ||
      p.Height > 1 || p.Depth > 1 || p.srcY || p.srcZ || p.dstY || p.dstZ) {
    not_modelled("A graph's copy of an array or of several rows");
  }
  const auto place = [](CUmemorytype type, const void* host, CUdeviceptr on_device) {
    return type == CU_MEMORYTYPE_HOST ? reinterpret_cast<CUdeviceptr>(host) : on_device;
  };
  return [to = place(p.dstMemoryType, p.dstHost, p.dstDevice) + p.dstXInBytes,
          from = place(p.srcMemoryType, p.srcHost, p.srcDevice) + p.srcXInBytes,
          bytes = p.WidthInBytes](Stream&) { move_bytes(to, from, bytes); };
}

Operation fill_operation(const CUDA_MEMSET_NODE_PARAMS* request) {
  const CUDA_MEMSET_NODE_PARAMS& p = output(request);
  require(p.elementSize == 1 || p.elementSize == 2 || p.elementSize == 4);
  return [p](Stream&) {
    for (size_t row = 0; row < p.height; ++row) {
      fill_bytes(p.dst + row * p.pitch, p.value, p.elementSize, p.width);
    }
  };
}

bool has_memory_nodes(const Nodes& nodes) {
  return std::ranges::any_of(nodes, [](const auto& node) { return node->device != nullptr; });
}

Nodes clone_nodes(Nodes nodes) {
  for (auto& node : nodes) {
    node = std::make_shared<Graph::Node>(*node);
    node->children = clone_nodes(node->children);
  }
  return nodes;
}

// A child that is moved keeps its nodes' handles, so updates may go on naming them.
CUgraphNode add_child(Graph& graph, CUgraph child_handle, bool moved) {
  const Graph& child = find_graph(child_handle);
  require(&child != &graph);
  if (has_memory_nodes(child.nodes)) not_modelled("A child graph that allocates or frees");
  CUgraphNode handle = graph.add([objects = child.user_objects](Stream&) {});
  graph.nodes.back()->children = moved ? child.nodes : clone_nodes(child.nodes);
  return handle;
}

// Graphs here keep no edges, so only the numbers of nodes can differ.
bool have_one_shape(const Nodes& one, const Nodes& other) {
  return std::ranges::equal(one, other, [](const auto& a, const auto& b) {
    return have_one_shape(a->children, b->children);
  });
}

template <class Update>
CUresult update_node(CUgraphExec handle, CUgraphNode node_handle, Update update) {
  return api([&] {
    Executable& executable = Executables::get(handle, CUDA_ERROR_INVALID_VALUE);
    const auto* node = reinterpret_cast<const Graph::Node*>(node_handle);
    require(executable.operations.contains(node) && !node->device);
    update(executable, *node);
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
CUresult cuGraphAddMemcpyNode(CUgraphNode* out, CUgraph handle, const CUgraphNode*, size_t,
                              const CUDA_MEMCPY3D* request, CUcontext) {
  return add_node(out, handle, [&](Graph& graph) { return graph.add(copy_operation(request)); });
}
CUresult cuGraphAddMemsetNode(CUgraphNode* out, CUgraph handle, const CUgraphNode*, size_t,
                              const CUDA_MEMSET_NODE_PARAMS* request, CUcontext) {
  return add_node(out, handle, [&](Graph& graph) { return graph.add(fill_operation(request)); });
}
CUresult cuGraphAddChildGraphNode(CUgraphNode* out, CUgraph handle, const CUgraphNode*, size_t,
                                  CUgraph child) {
  return add_node(out, handle, [&](Graph& graph) { return add_child(graph, child, false); });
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
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return add_node(out, handle, [&](Graph& graph) {
        return add_child(graph, request->graph.graph,
                         request->graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE);
      });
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
    Executable executable = {find_graph(handle),
                             (flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0};
    executable.update(executable.graph.nodes, executable.graph.nodes);
    *out = Executables::add(std::move(executable));
  });
}
CUresult cuGraphInstantiate_v2(CUgraphExec* out, CUgraph handle, CUgraphNode*, char*, size_t) {
  return cuGraphInstantiateWithFlags(out, handle, 0);
}

// A graph that allocates or frees is never updated. The caller then instantiates it anew.
CUresult cuGraphExecUpdate_v2(CUgraphExec handle, CUgraph graph_handle,
                              CUgraphExecUpdateResultInfo* info) {
  return api([&] {
    output(info) = {CU_GRAPH_EXEC_UPDATE_ERROR};
    Executable& executable = Executables::get(handle, CUDA_ERROR_INVALID_VALUE);
    const Graph& graph = find_graph(graph_handle);
    const Nodes& nodes = executable.graph.nodes;
    info->result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    require(have_one_shape(nodes, graph.nodes), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    info->result = CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED;
    require(!has_memory_nodes(nodes) && !has_memory_nodes(graph.nodes),
            CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    info->result = CU_GRAPH_EXEC_UPDATE_SUCCESS;
    executable.update(nodes, graph.nodes);
    executable.graph.user_objects = graph.user_objects;
  });
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec handle, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS* request) {
  return update_node(handle, node, [&](Executable&, const Graph::Node&) { output(request); });
}
CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_MEMCPY3D* request, CUcontext) {
  return update_node(handle, node, [&](Executable& executable, const Graph::Node& found) {
    executable.operations[&found] = copy_operation(request);
  });
}
CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_MEMSET_NODE_PARAMS* request, CUcontext) {
  return update_node(handle, node, [&](Executable& executable, const Graph::Node& found) {
    executable.operations[&found] = fill_operation(request);
  });
}
CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec handle, CUgraphNode node, CUgraph child) {
  return update_node(handle, node, [&](Executable& executable, const Graph::Node& found) {
    const Nodes& nodes = find_graph(child).nodes;
    require(have_one_shape(found.children, nodes) && !has_memory_nodes(nodes));
    executable.update(found.children, nodes);
  });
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
    executable.run(executable.graph.nodes, stream);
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
