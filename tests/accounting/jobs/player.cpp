// `player SCRIPT together|in-turn` makes the calls of a script on several threads, beside an
// unrecorded neighbour, and then writes down what the simulator and NVML say. Calls may fail; what
// it holds is left for the exit.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <fcntl.h>

#include <atomic>
#include <fstream>
#include <functional>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <thread>
#include <utility>
#include <vector>

#include "tests/accounting/jobs/neighbour.h"
#include "tests/accounting/jobs/truth.h"
#include "tests/accounting/script.h"

namespace vramtrace::test {
namespace {

constexpr uint64_t kPage = 2 << 20;

thread_local Way way = Way::kLinked;
bool in_turn = false;
Offer offer;

template <typename Function>
Function reach(Function linked, const char* symbol) {
  void* found = reinterpret_cast<void*>(linked);
  if (way == Way::kDlsym) found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol);
  if (way == Way::kProcAddress || way == Way::kPerThread) {
    const std::string name = symbol;
    MUST(cuGetProcAddress_v2(name.substr(0, name.find('_')).c_str(), &found, CUDA_VERSION,
                             way == Way::kPerThread ? 2 : 0, nullptr));
  }
  return reinterpret_cast<Function>(found);
}
// For a function in its newest ABI.
#define CU(symbol) reach(&(symbol), #symbol)

// Taking an object out gives one thread the right to it.
template <typename T>
class Shelf {
 public:
  void put(T item) {
    const std::lock_guard lock(mutex_);
    items_.push_back(std::move(item));
  }
  std::optional<T> take(unsigned pick) {
    const std::lock_guard lock(mutex_);
    if (items_.empty()) return {};
    const auto chosen = items_.begin() + pick % items_.size();
    std::optional<T> item = std::move(*chosen);
    items_.erase(chosen);
    return item;
  }
  void borrow(unsigned pick, const std::function<void(T&)>& use) {
    if (auto item = take(pick)) use(*item), put(*item);
  }
  void discard(const std::function<bool(const T&)>& is_gone) { std::erase_if(items_, is_gone); }

 private:
  std::mutex mutex_;
  std::vector<T> items_;
};

struct Block {
  std::function<void()> release;
  CUcontext context = nullptr;  // Whose teardown takes it.
  CUdeviceptr address = 0;      // Of device memory only.
};
struct Physical {
  CUmemGenericAllocationHandle handle;
  uint64_t bytes;
};
struct Mapping {
  CUdeviceptr address;
  uint64_t bytes;
};
struct Graph {
  CUgraphExec executable;
  CUdeviceptr address;
};
struct Tiled {
  CUmipmappedArray levels;
  CUcontext context;
  CUDA_ARRAY3D_DESCRIPTOR shape;
};

Shelf<Block> blocks;
Shelf<CUmemoryPool> pools;
Shelf<Physical> physicals;
Shelf<Physical> groups;  // Multicast objects.
Shelf<Mapping> mappings;
Shelf<Tiled> tiled_arrays;
Shelf<Graph> graphs;
Shelf<CUcontext> contexts;
Shelf<CUgreenCtx> green_contexts;
std::atomic<int> retains[kScriptGpus];
// The simulator counts a wait during a capture as a query, and only the recorder's are to count.
std::shared_mutex captures_mutex;

int gpu_of(const Step& step) { return step.pick % kScriptGpus; }
unsigned variant(const Step& step, unsigned count) { return step.pick / kScriptGpus % count; }
uint64_t round_up(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }
void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
bool by_runtime() { return way == Way::kRuntime; }

CUcontext current() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  return context;
}

void keep(CUdeviceptr address, CUcontext context) {
  const auto release = [=] {
    if (context == nullptr && CU(cuMemFreeAsync)(address, nullptr) == CUDA_SUCCESS) return;
    if (!by_runtime() || cudaFree(pointer(address)) != cudaSuccess) MUST(CU(cuMemFree_v2)(address));
  };
  blocks.put({release, context, address});
}

void plain(const Step& step) {
  CUdeviceptr address = 0;
  if (by_runtime() ? !cudaMalloc(reinterpret_cast<void**>(&address), step.bytes)
                   : !CU(cuMemAlloc_v2)(&address, step.bytes)) {
    keep(address, current());
  }
}

void pitched(const Step& step) {
  CUdeviceptr address = 0;
  size_t pitch = 0;
  const size_t width = step.bytes / 7 + 1;
  if (by_runtime() ? !cudaMallocPitch(reinterpret_cast<void**>(&address), &pitch, width, 7)
                   : !CU(cuMemAllocPitch_v2)(&address, &pitch, width, 7, 4)) {
    keep(address, current());
  }
}

void managed(const Step& step) {
  CUdeviceptr address = 0;
  if (by_runtime() ? !cudaMallocManaged(reinterpret_cast<void**>(&address), step.bytes)
                   : !CU(cuMemAllocManaged)(&address, step.bytes, CU_MEM_ATTACH_GLOBAL)) {
    keep(address, current());
  }
}

void array(const Step& step) {
  constexpr std::pair<CUarray_format, unsigned> kFormats[] = {
      {CU_AD_FORMAT_UNSIGNED_INT8, 1}, {CU_AD_FORMAT_HALF, 2},
      {CU_AD_FORMAT_FLOAT, 4},         {CU_AD_FORMAT_SIGNED_INT32, 1},
      {CU_AD_FORMAT_UNORM_INT8X4, 4},  {CU_AD_FORMAT_SNORM_INT16X2, 2},
      {CU_AD_FORMAT_BC1_UNORM, 4},     {CU_AD_FORMAT_BC4_SNORM, 1},
      {CU_AD_FORMAT_BC6H_UF16, 3},     {CU_AD_FORMAT_NV12, 3},
      {CU_AD_FORMAT_P010, 3}};
  const auto [format, channels] = kFormats[step.bytes % std::size(kFormats)];
  const CUDA_ARRAY3D_DESCRIPTOR shape = {step.bytes % 999 + 1,
                                         step.bytes / 999 % 500 + 1,
                                         step.pick % 9,
                                         format,
                                         channels,
                                         step.pick % 2 * CUDA_ARRAY3D_LAYERED};
  const CUDA_ARRAY_DESCRIPTOR flat = {shape.Width, shape.Height, shape.Format, shape.NumChannels};
  CUarray one = nullptr;
  CUmipmappedArray levels = nullptr;
  if (variant(step, 3) == 0) {
    if (CU(cuMipmappedArrayCreate)(&levels, &shape, step.pick % 13)) return;
    blocks.put({[=] { MUST(CU(cuMipmappedArrayDestroy)(levels)); }, current()});
  } else if (variant(step, 3) == 1 ? !CU(cuArrayCreate_v2)(&one, &flat)
                                   : !CU(cuArray3DCreate_v2)(&one, &shape)) {
    blocks.put({[=] { MUST(CU(cuArrayDestroy)(one)); }, current()});
  }
}

void pinned(const Step& step) {
  void* host = nullptr;
  if (by_runtime()       ? !cudaMallocHost(&host, step.bytes)
      : variant(step, 2) ? !CU(cuMemHostAlloc)(&host, step.bytes, 0)
                         : !CU(cuMemAllocHost_v2)(&host, step.bytes)) {
    blocks.put({[=] { MUST(CU(cuMemFreeHost)(host)); }, current()});
  }
}

void registered(const Step& step) {
  const size_t bytes = step.bytes % kPage + 1;
  void* host = std::malloc(bytes);
  if (CU(cuMemHostRegister_v2)(host, bytes, 0)) return;
  MUST(CU(cuMemHostRegister_v2)(host, bytes, 0) == CUDA_SUCCESS);
  blocks.put({[=] { MUST(CU(cuMemHostUnregister)(host)); }, current()});
}

void release(const Step& step) {
  if (const auto block = blocks.take(step.pick)) block->release();
}

void release_wrongly(const Step& step) {
  blocks.borrow(step.pick, [](const Block& block) {
    if (block.address == 0) return;
    MUST(CU(cuMemFreeHost)(pointer(block.address)) == CUDA_SUCCESS);
    MUST(CU(cuMemFree_v2)(block.address + 1) == CUDA_SUCCESS);
  });
}

// Half are on a GPU. The others are pinned on the host, or managed with or without a location.
CUmemPoolProps pool_properties(const Step& step) {
  const CUmemLocation gpu = {CU_MEM_LOCATION_TYPE_DEVICE, gpu_of(step)};
  const CUmemLocation elsewhere[] = {{CU_MEM_LOCATION_TYPE_HOST_NUMA}, {CU_MEM_LOCATION_TYPE_NONE}};
  const uint64_t kind = step.bytes % 6;
  return {.allocType = kind == 1 || kind == 2 ? CU_MEM_ALLOCATION_TYPE_MANAGED
                                              : CU_MEM_ALLOCATION_TYPE_PINNED,
          .location = kind < 2 ? elsewhere[kind] : gpu};
}

bool is_on_gpu(const CUmemPoolProps& pool) {
  return pool.allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
         pool.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
}

void with_pool(const Step& step, const std::function<void(CUmemoryPool)>& use) {
  if (variant(step, 2)) return pools.borrow(step.pick, use);
  CUmemPoolProps properties = pool_properties(step);
  CUmemoryPool standard = nullptr;
  MUST(is_on_gpu(properties)
           ? cuDeviceGetDefaultMemPool(&standard, gpu_of(step))
           : CU(cuMemGetDefaultMemPool)(&standard, &properties.location, properties.allocType));
  use(standard);
}

void pooled(const Step& step) {
  CUdeviceptr address = 0;
  if (step.pick % 3 == 0) {
    with_pool(step, [&](CUmemoryPool pool) {
      CU(cuMemAllocFromPoolAsync)(&address, step.bytes, pool, nullptr);
    });
  } else if (by_runtime()) {
    cudaMallocAsync(reinterpret_cast<void**>(&address), step.bytes, nullptr);
  } else {
    CU(cuMemAllocAsync)(&address, step.bytes, nullptr);
  }
  if (address != 0) keep(address, nullptr);
}

void create_pool(const Step& step) {
  const CUmemPoolProps properties = pool_properties(step);
  CUmemoryPool pool = nullptr;
  MUST(CU(cuMemPoolCreate)(&pool, &properties));
  // Another thread's allocation from the current pool would race with that pool's destruction.
  if (in_turn && variant(step, 2) && is_on_gpu(properties)) {
    MUST(cuDeviceSetMemPool(gpu_of(step), pool));
  }
  pools.put(pool);
}

void tune_pool(const Step& step) {
  with_pool(step, [&](CUmemoryPool pool) {
    uint64_t bytes = step.bytes;
    MUST(step.pick % 3 ? CU(cuMemPoolTrimTo)(pool, bytes)
                       : cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes));
  });
}

void destroy_pool(const Step& step) {
  if (const auto pool = pools.take(step.pick)) MUST(CU(cuMemPoolDestroy)(*pool));
  CUmemoryPool standard = nullptr;
  MUST(cuDeviceGetDefaultMemPool(&standard, gpu_of(step)));
  MUST(CU(cuMemPoolDestroy)(standard) == CUDA_SUCCESS);
}

void wait(const Step& step) {
  const std::lock_guard no_capture(captures_mutex);
  variant(step, 2) ? CU(cuStreamSynchronize)(nullptr) : CU(cuCtxSynchronize_v2)(nullptr);
}

void create_physical(const Step& step) {
  const CUmemAllocationProp properties = {
      .type = CU_MEM_ALLOCATION_TYPE_PINNED,
      .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
      .location = {variant(step, 5) ? CU_MEM_LOCATION_TYPE_DEVICE : CU_MEM_LOCATION_TYPE_HOST_NUMA,
                   gpu_of(step)}};
  Physical physical = {0, round_up(step.bytes, kPage)};
  if (!CU(cuMemCreate)(&physical.handle, physical.bytes, &properties, 0)) physicals.put(physical);
}

void map_one_of(Shelf<Physical>& shelf, const Step& step) {
  shelf.borrow(step.pick, [&](const Physical& physical) {
    const int copies = 1 + variant(step, 2);
    Mapping mapping = {0, copies * physical.bytes};
    MUST(cuMemAddressReserve(&mapping.address, mapping.bytes, 0, 0, 0));
    for (int copy = 0; copy < copies; ++copy) {
      const CUdeviceptr address = mapping.address + copy * physical.bytes;
      MUST(CU(cuMemMap)(address, physical.bytes, 0, physical.handle, 0));
    }
    MUST(CU(cuMemMap)(mapping.address, physical.bytes, 0, physical.handle, 0) == CUDA_SUCCESS);
    mappings.put(mapping);
  });
}

void map(const Step& step) { map_one_of(physicals, step); }
void map_group(const Step& step) { map_one_of(groups, step); }

void retain_mapped(const Step& step) {
  mappings.borrow(step.pick, [&](const Mapping& mapping) {
    const CUdeviceptr inside = mapping.address + step.bytes % mapping.bytes;
    Physical physical = {};
    MUST(CU(cuMemRetainAllocationHandle)(&physical.handle, pointer(inside)));
    MUST(cuMemGetAddressRange_v2(nullptr, &physical.bytes, inside));
    physicals.put(physical);
  });
}

void share(const Step& step) {
  physicals.borrow(step.pick, [](const Physical& physical) {
    intptr_t file = 0;
    CUmemGenericAllocationHandle imported = 0;
    // What was imported cannot be exported again.
    if (CU(cuMemExportToShareableHandle)(&file, physical.handle, kDescriptor, 0)) return;
    MUST(CU(cuMemImportFromShareableHandle)(&imported, pointer(file), kDescriptor));
    close(file);
    MUST(CU(cuMemRelease)(imported));
  });
}

int neighbours_file(int file) {
  const std::string path = "/proc/" + std::to_string(offer.pid) + "/fd/" + std::to_string(file);
  return open(path.c_str(), O_RDONLY | O_CLOEXEC);
}

void open_ipc() {
  CUdeviceptr address = 0;
  if (CU(cuIpcOpenMemHandle_v2)(&address, offer.block, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)) return;
  blocks.put({[=] { CU(cuIpcCloseMemHandle)(address); }, current()});
}

void import_pooled() {
  const int file = neighbours_file(offer.pool_file);
  CUmemoryPool pool = nullptr;
  CUdeviceptr address = 0;
  MUST(CU(cuMemPoolImportFromShareableHandle)(&pool, pointer(file), kDescriptor, 0));
  close(file);
  MUST(CU(cuMemPoolImportPointer)(&address, pool, &offer.pooled_block));
  keep(address, nullptr);
  pools.put(pool);
}

void import_physical() {
  const int file = neighbours_file(offer.physical_file);
  Physical physical = {0, kOfferedBytes};
  MUST(CU(cuMemImportFromShareableHandle)(&physical.handle, pointer(file), kDescriptor));
  close(file);
  physicals.put(physical);
}

void import_external() {
  const CUDA_EXTERNAL_MEMORY_HANDLE_DESC object = {CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
                                                   {neighbours_file(offer.physical_file)},
                                                   kOfferedBytes};
  const CUDA_EXTERNAL_MEMORY_BUFFER_DESC buffer = {0, kOfferedBytes};
  CUexternalMemory external = nullptr;
  CUdeviceptr address = 0;
  if (CU(cuImportExternalMemory)(&external, &object)) return void(close(object.handle.fd));
  MUST(CU(cuExternalMemoryGetMappedBuffer)(&address, external, &buffer));
  keep(address, current());
}

void borrow_memory(const Step& step) {
  constexpr void (*kRoutes[])() = {open_ipc, import_pooled, import_physical, import_external};
  kRoutes[variant(step, std::size(kRoutes))]();
}

void release_physical(const Step& step) {
  if (const auto physical = physicals.take(step.pick)) MUST(CU(cuMemRelease)(physical->handle));
}

void unmap(const Step& step) {
  const auto mapping = mappings.take(step.pick);
  if (!mapping) return;
  MUST(CU(cuMemUnmap)(mapping->address, mapping->bytes + 1) == CUDA_SUCCESS);
  if (variant(step, 4) == 0) return mappings.put(*mapping);
  MUST(CU(cuMemUnmap)(mapping->address, mapping->bytes));
  MUST(cuMemAddressFree(mapping->address, mapping->bytes));
}

constexpr unsigned kGroupPages = 3;

void create_group(const Step& /*step*/) {
  const CUmulticastObjectProp properties = {kScriptGpus, kGroupPages * kPage,
                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
  Physical group = {0, properties.size};
  MUST(CU(cuMulticastCreate)(&group.handle, &properties));
  for (int gpu = 0; gpu < kScriptGpus; ++gpu) MUST(cuMulticastAddDevice(group.handle, gpu));
  groups.put(group);
}

void bind(const Step& step) {
  const uint64_t offset = step.bytes % kGroupPages * kPage;
  groups.borrow(step.pick, [&](const Physical& group) {
    if (variant(step, 3) == 0) {
      return mappings.borrow(step.pick, [&](const Mapping& mapping) {
        CU(cuMulticastBindAddr)(group.handle, offset, mapping.address + mapping.bytes - kPage,
                                kPage, 0);
      });
    }
    physicals.borrow(step.pick, [&](const Physical& physical) {
      CU(cuMulticastBindMem)(group.handle, offset, physical.handle, 0, kPage, 0);
    });
    if (variant(step, 3) == 1) release_physical(step);
  });
}

void unbind(const Step& step) {
  groups.borrow(step.pick, [&](const Physical& group) {
    CU(cuMulticastUnbind)(group.handle, gpu_of(step), step.bytes % kGroupPages * kPage, kPage);
  });
}

void release_group(const Step& step) {
  if (const auto group = groups.take(step.pick)) MUST(CU(cuMemRelease)(group->handle));
}

// Two tiles along each axis, so that regions often cover each other.
void create_tiled(const Step& step) {
  constexpr CUarray_format kFloat = CU_AD_FORMAT_FLOAT;
  constexpr CUDA_ARRAY3D_DESCRIPTOR kShapes[] = {
      {256, 256, 0, kFloat, 1, CUDA_ARRAY3D_SPARSE},
      {256, 256, 2, kFloat, 1, CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_LAYERED},
      {64, 64, 32, kFloat, 1, CUDA_ARRAY3D_SPARSE},
      {256, 256, 0, kFloat, 1, CUDA_ARRAY3D_DEFERRED_MAPPING}};
  Tiled array = {nullptr, current(), kShapes[variant(step, std::size(kShapes))]};
  if (!CU(cuMipmappedArrayCreate)(&array.levels, &array.shape, 3)) tiled_arrays.put(array);
}

// A region of a deferred array is nonsense, which the driver ignores.
CUarrayMapInfo any_region(const Tiled& array, uint64_t digits) {
  const auto next = [&](unsigned base) -> unsigned {
    return std::exchange(digits, digits / base) % base;
  };
  CUDA_ARRAY_SPARSE_PROPERTIES tiles = {{1, 1, 1}};
  cuMipmappedArrayGetSparseProperties(&tiles, array.levels);
  const bool layered = array.shape.Flags & CUDA_ARRAY3D_LAYERED;
  const unsigned layer = layered ? next(2) : 0;
  CUarrayMapInfo change = {.resourceType = CU_RESOURCE_TYPE_MIPMAPPED_ARRAY,
                           .resource = {.mipmap = array.levels},
                           .memOperationType = CU_MEM_OPERATION_TYPE_UNMAP};
  if (next(6) == 0) {
    change.subresourceType = CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL;
    change.subresource.miptail = {layer, 0, tiles.miptailSize};
    return change;
  }
  const unsigned level = next(6) == 0;
  // The first tile, the second or both.
  const auto span = [&](unsigned side, bool has_two) {
    const unsigned choice = has_two ? next(3) : 0;
    return std::pair(choice == 1 ? side : 0, choice == 2 ? 2 * side : side);
  };
  const auto [x, width] = span(tiles.tileExtent.width, level == 0);
  const auto [y, height] = span(tiles.tileExtent.height, level == 0);
  const auto [z, depth] = span(tiles.tileExtent.depth, level == 0 && array.shape.Depth && !layered);
  change.subresource.sparseLevel = {level, layer, x, y, z, width, height, depth};
  return change;
}

// Only its tiles keep each pool alive.
void change_tiles(const Step& step) {
  const auto array = tiled_arrays.take(step.pick);
  if (!array) return;
  if (step.pick % 23 == 0) {
    MUST(CU(cuMipmappedArrayDestroy)(array->levels));
    return;
  }
  CUdevice gpu = 0;
  MUST(cuCtxPushCurrent_v2(array->context));
  MUST(cuCtxGetDevice(&gpu));
  CUarrayMapInfo change = any_region(*array, step.bytes);
  change.deviceBitMask = 1U << gpu;
  const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                          .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu},
                                          .allocFlags = {.usage = CU_MEM_CREATE_USAGE_TILE_POOL}};
  CUmemGenericAllocationHandle& pool = change.memHandle.memHandle;
  const bool maps =
      step.pick % 5 < 3 && !CU(cuMemCreate)(&pool, (1 + step.pick % 7) * kPage, &properties, 0);
  if (maps) change.memOperationType = CU_MEM_OPERATION_TYPE_MAP;
  MUST(CU(cuMemMapArrayAsync)(&change, 1, nullptr));
  if (maps) MUST(CU(cuMemRelease)(pool));
  MUST(cuCtxPopCurrent_v2(nullptr));
  tiled_arrays.put(*array);
}

void instantiate(CUgraph graph, CUdeviceptr address) {
  CUgraphExec executable = nullptr;
  MUST(CU(cuGraphInstantiateWithFlags)(&executable, graph,
                                       CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
  graphs.put({executable, address});
}

// The driver tells graph memory as a total of aligned sizes. What a graph takes and frees within
// one launch is never seen live, so scripts whose peak is compared have none of it.
uint64_t graph_bytes(const Step& step) { return round_up(step.bytes, 512); }
bool frees_in_graph(const Step& step) { return !in_turn && variant(step, 2); }

void build_graph(const Step& step) {
  CUDA_MEM_ALLOC_NODE_PARAMS request = {
      .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                    .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu_of(step)}},
      .bytesize = graph_bytes(step)};
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  MUST(cuGraphCreate(&graph, 0));
  MUST(CU(cuGraphAddMemAllocNode)(&node, graph, nullptr, 0, &request));
  if (frees_in_graph(step)) MUST(cuGraphAddMemFreeNode(&node, graph, &node, 1, request.dptr));
  instantiate(graph, request.dptr);
}

void capture_graph(const Step& step) {
  const std::shared_lock capturing(captures_mutex);
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
  CUdeviceptr address = 0;
  if (CU(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING)) return;
  MUST(CU(cuStreamBeginCapture_v2)(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  MUST(CU(cuMemAllocAsync)(&address, graph_bytes(step), stream));
  if (frees_in_graph(step)) MUST(CU(cuMemFreeAsync)(address, stream));
  pooled(step);
  // A stream that is destroyed takes its capture with it.
  if (step.pick % 5 != 0) {
    MUST(CU(cuStreamEndCapture)(stream, &graph));
    instantiate(graph, address);
  }
  MUST(CU(cuStreamDestroy_v2)(stream));
}

void launch_graph(const Step& step) {
  graphs.borrow(step.pick, [&](const Graph& graph) {
    if (variant(step, 4) == 0) CU(cuGraphUpload)(graph.executable, nullptr);
    if (variant(step, 4) == 1) CU(cuMemFree_v2)(graph.address);
    if (variant(step, 4) >= 2) CU(cuGraphLaunch)(graph.executable, nullptr);
  });
}

void trim_graphs(const Step& step) { MUST(CU(cuDeviceGraphMemTrim)(gpu_of(step))); }

void use_primary(const Step& step) {
  if (by_runtime()) return void(cudaSetDevice(gpu_of(step)));
  CUcontext context = nullptr;
  if (CU(cuDevicePrimaryCtxRetain)(&context, gpu_of(step))) return;
  ++retains[gpu_of(step)];
  MUST(CU(cuCtxSetCurrent)(context));
}

void create_context(const Step& step) {
  CUcontext context = nullptr;
  if (!CU(cuCtxCreate_v4)(&context, nullptr, 0, gpu_of(step))) contexts.put(context);
}

// It is made current, or else used only through a stream while the thread is on any GPU.
void use_green(const Step& step) {
  CUdevResource processors = {};
  CUdevResourceDesc share = nullptr;
  CUgreenCtx green = nullptr;
  MUST(cuDeviceGetDevResource(gpu_of(step), &processors, CU_DEV_RESOURCE_TYPE_SM));
  MUST(cuDevResourceGenerateDesc(&share, &processors, 1));
  if (CU(cuGreenCtxCreate)(&green, share, gpu_of(step), CU_GREEN_CTX_DEFAULT_STREAM)) return;
  green_contexts.put(green);
  if (variant(step, 2)) {
    CUcontext context = nullptr;
    MUST(cuCtxFromGreenCtx(&context, green));
    MUST(CU(cuCtxSetCurrent)(context));
    return;
  }
  CUstream stream = nullptr;
  CUdeviceptr address = 0;
  MUST(CU(cuGreenCtxStreamCreate)(&stream, green, CU_STREAM_NON_BLOCKING, 0));
  if (!CU(cuMemAllocAsync)(&address, step.bytes, stream)) keep(address, nullptr);
  MUST(CU(cuStreamDestroy_v2)(stream));
}

// Deprecated, but still in the driver.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
void attach(const Step& /*step*/) {
  CUcontext context = nullptr;
  CU(cuCtxAttach)(&context, 0);
}
void detach() { CU(cuCtxDetach)(current()); }
#pragma GCC diagnostic pop

bool is_gone(CUcontext context) {
  unsigned long long id = 0;
  return context != nullptr && cuCtxGetId(context, &id) != CUDA_SUCCESS;
}

void tear_down(const Step& step) {
  const unsigned how = variant(step, 6);
  if (how == 0) {
    if (const auto context = contexts.take(step.pick)) MUST(CU(cuCtxDestroy_v2)(*context));
  } else if (how == 1) {
    MUST(CU(cuDevicePrimaryCtxReset_v2)(gpu_of(step)));
  } else if (how == 2) {
    if (const auto green = green_contexts.take(step.pick)) MUST(CU(cuGreenCtxDestroy)(*green));
  } else if (how < 5) {
    detach();
  } else if (retains[gpu_of(step)] > 0) {
    --retains[gpu_of(step)];
    MUST(CU(cuDevicePrimaryCtxRelease_v2)(gpu_of(step)));
  }
  contexts.discard(is_gone);
  blocks.discard([](const Block& block) { return is_gone(block.context); });
  tiled_arrays.discard([](const Tiled& array) { return is_gone(array.context); });
}

void grow_context(const Step& step) { CU(cuCtxSetLimit)(CU_LIMIT_STACK_SIZE, step.bytes % 1400); }

void perform(const Step& step) {
#define VERB(name, weight) name,
  constexpr void (*kActions[])(const Step&) = {VRAMTRACE_VERBS(VERB)};
  // CUDA lets no other call use a context that is being destroyed, and a context that is created
  // amid other changes has only an estimated size. A destroyed pool cannot be asked what a
  // wait on another thread has just taken from it.
  static std::shared_mutex contexts_mutex;
  way = static_cast<Way>(step.way);
  const auto verb = static_cast<Verb>(step.verb);
  if (verb >= Verb::use_primary || verb == Verb::destroy_pool) {
    const std::lock_guard alone(contexts_mutex);
    return kActions[step.verb](step);
  }
  const std::shared_lock together(contexts_mutex);
  // The runtime would create a context where the thread has none.
  if (unsigned flags = 0; by_runtime() && !in_turn && cuCtxGetFlags(&flags)) way = Way::kLinked;
  kActions[step.verb](step);
}

void play(const std::vector<Step>& script) {
  std::atomic<size_t> turn = 0;
  std::vector<std::jthread> threads(kScriptThreads);
  for (int thread = 0; thread < kScriptThreads; ++thread) {
    threads[thread] = std::jthread([&, thread] {
      for (size_t at = 0; at < script.size(); ++at) {
        if (script[at].thread != thread) continue;
        for (size_t seen = turn; in_turn && seen != at; seen = turn) turn.wait(seen);
        perform(script[at]);
        ++turn;
        turn.notify_all();
      }
    });
  }
}

}  // namespace
}  // namespace vramtrace::test

int main(int /*argc*/, char** argv) {
  using namespace vramtrace::test;
  std::vector<Step> script;
  std::ifstream file(argv[1]);
  for (Step step; file >> step;) script.push_back(step);
  in_turn = std::string(argv[2]) == "in-turn";
  MUST(cuInit(0));
  // NOLINTNEXTLINE(bugprone-command-processor): fixed text
  FILE* neighbour = popen("LD_PRELOAD= '" NEIGHBOUR "'", "re");
  MUST(std::fread(&offer, sizeof offer, 1, neighbour) != 1);
  play(script);
  pclose(neighbour);
  save_ledger();
  std::printf("[%lu, %lu]\n", nvml_bytes(0), nvml_bytes(1));
}
