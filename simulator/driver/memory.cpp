// Plain, pitched, managed and pinned memory, and questions about pointers.

#include "simulator/driver/memory.h"

#include <sys/mman.h>

#include <bit>

#include "simulator/driver/contents.h"
#include "simulator/driver/streams.h"

namespace vramtrace::simulator {
namespace {

constexpr uint64_t kLargestSmallBlock = kMiB;

// Freed addresses are reused, as CUDA's are, and that takes no system call.
std::vector<CUdeviceptr>& spare_addresses(uint64_t bytes) {
  return immortal<std::array<std::vector<CUdeviceptr>, 64>>()[std::bit_width(bytes - 1)];
}

// The end of each piece of device address space, to its start.
auto& address_spans() { return immortal<std::map<CUdeviceptr, CUdeviceptr>>(); }

CUdeviceptr map_anonymous(uint64_t bytes, int protection) {
  void* base = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(base != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return reinterpret_cast<CUdeviceptr>(base);
}

// Large blocks take whole pages; a context's small ones share theirs. `sign` is 1 or -1.
void charge_device_block(Context& context, Kind kind, uint64_t bytes, int sign) {
  if (bytes > kLargestSmallBlock) {
    context.device->charge(kind, sign * bytes, sign * round_up(bytes, kPageBytes));
    return;
  }
  // The shared pages are listed as plain, whichever kinds of block lie in them.
  const uint64_t before = context.state.small_bytes;
  const uint64_t after = before + sign * round_up(bytes, kAlignment);
  const int64_t pages = round_up(after, kPageBytes) - round_up(before, kPageBytes);
  context.device->charge(Kind::kPlain, kind == Kind::kPlain ? sign * bytes : 0, pages);
  if (kind != Kind::kPlain) context.device->charge(kind, sign * bytes, 0);
  context.state.small_bytes = after;
}

Context& context_for_allocation(uint64_t bytes) {
  Context& context = current_context();
  require(bytes > 0);
  require_plausible(bytes);
  forbid_during_capture();
  return context;
}

CUdeviceptr allocate_on_device(Kind kind, uint64_t bytes) {
  Context& context = context_for_allocation(bytes);
  charge_device_block(context, kind, bytes, 1);
  try {
    return add_block({take_addresses(bytes), bytes, kind, context.device, &context}).base;
  } catch (const Failure&) {
    charge_device_block(context, kind, bytes, -1);
    throw;
  }
}

// Managed pages move to a GPU only when a kernel touches them, which none does here.
CUdeviceptr allocate_on_host(Kind kind, uint64_t bytes) {
  Context& context = context_for_allocation(bytes);
  const CUdeviceptr base = map_host_memory(bytes);
  context.device->charge(kind, bytes, 0);
  add_block({base, bytes, kind, context.device, &context}).on_host = true;
  return base;
}

// Freeing waits for the GPU, which is why it is slow in a training loop.
void free_synchronously(const Block& block) {
  forbid_during_capture();
  if (block.context) Call::wait_until(block.context->state.done_at);
  free_block(block);
}

template <class T>
void write_as(void* out, T value) {
  *static_cast<T*>(out) = value;
}

void describe_pointer(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  require(out != nullptr);
  static const Block kNothing = {};
  const Block* found = block_containing(address);
  const Block& block = found ? *found : kNothing;
  const unsigned type = block.kind >= Kind::kPinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return write_as(out, block.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return write_as(out, found ? type : 0U);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return write_as(out, found ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return write_as(out, block.on_host ? address : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return write_as<int>(out, block.kind == Kind::kManaged);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return write_as(out, found ? block.device->ordinal : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return write_as(out, block.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return write_as(out, block.bytes);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return write_as(out, block.kind != Kind::kGraph ? block.pool : nullptr);
    default:
      not_modelled("This attribute of cuPointerGetAttribute");
  }
}

}  // namespace

std::map<CUdeviceptr, Block>& blocks() { return immortal<std::map<CUdeviceptr, Block>>(); }

Block* block_containing(CUdeviceptr address) {
  auto next = blocks().upper_bound(address);
  if (next == blocks().begin()) return nullptr;
  Block& block = (--next)->second;
  return address - block.base < block.bytes ? &block : nullptr;
}

Block& block_at(CUdeviceptr base) {
  const auto found = blocks().find(base);
  require(found != blocks().end());
  return found->second;
}

Block& add_block(const Block& block) { return blocks()[block.base] = block; }

void free_block(const Block& block) {
  forget_contents(block.base, block.bytes);
  if (block.pool) block.pool->give_back(block.bytes);
  if (block.on_host) {
    block.device->charge(block.kind, -block.bytes, 0);
    if (block.kind != Kind::kRegistered) munmap(reinterpret_cast<void*>(block.base), block.bytes);
  } else {
    if (!block.pool && !block.imported && block.kind != Kind::kModules) {
      charge_device_block(*block.context, block.kind, block.bytes, -1);
    }
    // A graph's node keeps its address for the next launch.
    if (block.kind != Kind::kGraph) return_addresses(block.base, block.bytes);
  }
  blocks().erase(CUdeviceptr{block.base});
}

CUdeviceptr map_host_memory(uint64_t bytes) { return map_anonymous(bytes, PROT_READ | PROT_WRITE); }

CUdeviceptr take_addresses(uint64_t bytes) {
  const uint64_t size = std::bit_ceil(std::max(bytes, kAlignment));
  std::vector<CUdeviceptr>& spare = spare_addresses(size);
  if (spare.empty()) {
    const uint64_t span = std::max(size, kPageBytes);
    const CUdeviceptr base = round_up(map_anonymous(span + kPageBytes, PROT_NONE), kPageBytes);
    address_spans()[base + span] = base;
    for (uint64_t end = span; end > 0; end -= size) spare.push_back(base + end - size);
  }
  const CUdeviceptr base = spare.back();
  spare.pop_back();
  return base;
}

void return_addresses(CUdeviceptr base, uint64_t bytes) {
  spare_addresses(std::max(bytes, kAlignment)).push_back(base);
}

bool is_device_address(CUdeviceptr address) {
  const auto span = address_spans().upper_bound(address);
  return span != address_spans().end() && span->second <= address;
}

void release_blocks(Context& context) {
  for (auto next = blocks().begin(); next != blocks().end();) {
    const Block& block = (next++)->second;
    if (block.context == &context) free_block(block);
  }
}

extern "C" {

CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  return api([&] {
    count_query();
    const Device& gpu = *current_context().device;
    collect_shared_memory();
    put(free, gpu.capacity - machine().used(gpu.gpu));
    put(total, gpu.total());
  });
}

CUresult cuMemAlloc_v2(CUdeviceptr* out, size_t bytes) {
  return api([&] {
    require(out != nullptr);
    *out = allocate_on_device(Kind::kPlain, bytes);
  });
}

CUresult cuMemAllocPitch_v2(CUdeviceptr* out, size_t* pitch, size_t width, size_t height,
                            unsigned element) {
  return api([&] {
    require(out && pitch && (element == 4 || element == 8 || element == 16));
    require(width <= INT32_MAX && height <= INT32_MAX);
    *out = allocate_on_device(Kind::kPitched, round_up(width, kAlignment) * height);
    *pitch = round_up(width, kAlignment);
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* out, size_t bytes, unsigned flags) {
  return api([&] {
    require(out && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
    *out = allocate_on_host(Kind::kManaged, bytes);
  });
}

CUresult cuMemFree_v2(CUdeviceptr base) {
  return api([&] {
    if (base == 0) return;
    const Block& block = block_at(base);
    require(block.pool || (!block.from_ipc && block.kind >= Kind::kPlain &&
                           block.kind < Kind::kPinned && block.kind != Kind::kVirtual));
    free_synchronously(block);
  });
}

CUresult cuMemHostAlloc(void** out, size_t bytes, unsigned) {
  return api([&] {
    require(out != nullptr);
    *out = bytes ? reinterpret_cast<void*>(allocate_on_host(Kind::kPinned, bytes)) : nullptr;
  });
}
CUresult cuMemAllocHost_v2(void** out, size_t bytes) { return cuMemHostAlloc(out, bytes, 0); }

CUresult cuMemFreeHost(void* pointer) {
  return api([&] {
    if (!pointer) return;
    const Block& block = block_at(reinterpret_cast<CUdeviceptr>(pointer));
    require(block.kind == Kind::kPinned && !block.pool);
    free_synchronously(block);
  });
}

CUresult cuMemHostRegister_v2(void* pointer, size_t bytes, unsigned) {
  return api([&] {
    require(pointer != nullptr);
    Context& context = context_for_allocation(bytes);
    const auto base = reinterpret_cast<CUdeviceptr>(pointer);
    const auto next = blocks().lower_bound(base);
    require(!block_containing(base) && (next == blocks().end() || next->first >= base + bytes),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    context.device->charge(Kind::kRegistered, bytes, 0);
    add_block({base, bytes, Kind::kRegistered, context.device, &context}).on_host = true;
  });
}
#undef cuMemHostRegister
CUresult cuMemHostRegister(void* pointer, size_t bytes, unsigned flags) {
  return cuMemHostRegister_v2(pointer, bytes, flags);
}

CUresult cuMemHostUnregister(void* pointer) {
  return api([&] {
    const Block* block = block_containing(reinterpret_cast<CUdeviceptr>(pointer));
    require(block && block->kind == Kind::kRegistered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    free_synchronously(block_at(reinterpret_cast<CUdeviceptr>(pointer)));
  });
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* out, void* pointer, unsigned) {
  return api([&] {
    const auto address = reinterpret_cast<CUdeviceptr>(pointer);
    require(block_containing(address) && block_containing(address)->on_host);
    output(out) = address;
  });
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  return api([&] {
    const Block* block = block_containing(address);
    require(block != nullptr, CUDA_ERROR_NOT_FOUND);
    put(base, block->base);
    put(bytes, block->bytes);
  });
}

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  return api([&] {
    require(block_containing(address) != nullptr);
    describe_pointer(out, attribute, address);
  });
}

// Unlike the call above, this one describes an unknown pointer with null values.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** outs,
                                CUdeviceptr address) {
  return api([&] {
    require(attributes && outs);
    for (unsigned i = 0; i < count; ++i) describe_pointer(outs[i], attributes[i], address);
  });
}

}  // extern "C"
}  // namespace vramtrace::simulator
