// Multicast objects. They take no memory, and keep what is bound to them until it is unbound or the
// object goes.

#include "simulator/driver/memory.h"
#include "simulator/driver/virtual_memory.h"

namespace vramtrace::simulator {
namespace {

Allocation& multicast_object(Handle handle) {
  Allocation& object = referenced(handle);
  require(object.is_multicast());
  return object;
}

void require_inside(uint64_t offset, uint64_t bytes, const Allocation& whole) {
  const uint64_t size = whole.description.bytes;
  require_pages(bytes);
  require(offset % kPageBytes == 0 && offset <= size && bytes <= size - offset);
}

void bind_memory(Handle group, uint64_t offset, Handle handle, uint64_t memory_offset,
                 uint64_t bytes) {
  Allocation& object = multicast_object(group);
  const Allocation& memory = Allocations::get(handle);
  const CUmemAllocationProp& properties = memory.description.properties;
  require_whole_team(object);
  require(!memory.is_multicast() && properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
          std::ranges::count(object.team, memory.device));
  require(!object.description.properties.requestedHandleTypes || properties.requestedHandleTypes);
  require_inside(offset, bytes, object);
  require_inside(memory_offset, bytes, memory);
  for (const auto& [place, binding] : object.bindings) {
    const auto& [gpu, start] = place;
    require(gpu != memory.device || start >= offset + bytes || start + binding.bytes <= offset);
  }
  object.bindings[{memory.device, offset}] = {bytes, hold(handle)};
}

}  // namespace

// How many GPUs other processes have added is not known.
void require_whole_team(const Allocation& object) {
  const bool shared = object.imported_descriptor >= 0 || !object.exported_file.empty();
  if (!shared && object.team.size() < object.description.team_size) {
    not_modelled("Waiting for the other GPUs of a multicast object");
  }
}

extern "C" {

CUresult cuMulticastGetGranularity(size_t* bytes, const CUmulticastObjectProp* properties,
                                   CUmulticastGranularity_flags) {
  return api([&] {
    require(properties != nullptr);
    output(bytes) = kPageBytes;
  });
}

CUresult cuMulticastCreate(Handle* out, const CUmulticastObjectProp* properties) {
  return api([&] {
    require(out && properties && properties->numDevices > 0 && properties->flags == 0);
    require_pages(properties->size);
    require(!(properties->handleTypes & CU_MEM_HANDLE_TYPE_FABRIC), CUDA_ERROR_NOT_PERMITTED);
    const auto types = static_cast<CUmemAllocationHandleType>(properties->handleTypes);
    *out = Allocations::add({.description = {.bytes = properties->size,
                                             .properties = {.requestedHandleTypes = types},
                                             .team_size = properties->numDevices},
                             .device = &device(0)});
  });
}

CUresult cuMulticastAddDevice(Handle group, CUdevice ordinal) {
  return api([&] {
    Allocation& object = multicast_object(group);
    require(object.team.size() < object.description.team_size &&
            !std::ranges::count(object.team, &device(ordinal)));
    object.team.push_back(&device(ordinal));
  });
}

CUresult cuMulticastBindMem(Handle group, size_t offset, Handle memory, size_t memory_offset,
                            size_t bytes, unsigned long long flags) {
  return api([&] {
    require(flags == 0);
    referenced(memory);
    bind_memory(group, offset, memory, memory_offset, bytes);
  });
}

CUresult cuMulticastBindAddr(Handle group, size_t offset, CUdeviceptr address, size_t bytes,
                             unsigned long long flags) {
  return api([&] {
    const Block* block = block_containing(address);
    require(block && flags == 0);
    if (block->pool) not_modelled("cuMulticastBindAddr for stream-ordered memory");
    bind_memory(group, offset, mapped_at(address), address - block->base, bytes);
  });
}

CUresult cuMulticastUnbind(Handle group, CUdevice ordinal, size_t offset, size_t bytes) {
  return api([&] {
    auto& bindings = multicast_object(group).bindings;
    const auto found = bindings.find({&device(ordinal), offset});
    require(found != bindings.end() && found->second.bytes == bytes);
    bindings.erase(found);
  });
}

}  // extern "C"
}  // namespace vramtrace::simulator
