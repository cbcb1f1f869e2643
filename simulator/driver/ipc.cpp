// Blocks shared through cuIpc* or an exported pool. They stay charged to the exporter, and their
// contents do not cross.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "simulator/driver/memory.h"

namespace vramtrace::simulator {
namespace {

constexpr uint64_t kMagic = 0x76726d7472697063;

struct Ticket {
  uint64_t magic;
  int pid;
  int gpu;
  CUdeviceptr base;
  uint64_t bytes;
  const Pool* pool;  // In the exporter, or null.
};

struct Import {
  int pid;
  CUdeviceptr remote_base;
  int opened;
};
auto& imports() { return immortal<std::map<CUdeviceptr, Import>>(); }

// A context takes its imports with it.
bool is_open(CUdeviceptr base) { return blocks().contains(base) && block_at(base).from_ipc; }

// For each imported pool, what its descriptor read as.
auto& pool_tickets() { return immortal<std::map<const Pool*, Ticket>>(); }

}  // namespace

#undef cuIpcOpenMemHandle

extern "C" {

CUresult cuIpcGetMemHandle(CUipcMemHandle* out, CUdeviceptr address) {
  return api([&] {
    const Block* block = block_containing(address);
    require(block && !block->imported &&
            (block->kind == Kind::kPlain || block->kind == Kind::kPitched));
    const Ticket ticket = {kMagic, this_process().pid, block->device->gpu, block->base,
                           block->bytes};
    output(out) = {};
    std::memcpy(out, &ticket, sizeof ticket);
  });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* out, CUipcMemHandle handle, unsigned) {
  return api([&] {
    Ticket ticket;
    std::memcpy(&ticket, &handle, sizeof ticket);
    require(out && ticket.magic == kMagic);
    Context& context = current_context();
    require(ticket.pid != this_process().pid, CUDA_ERROR_INVALID_CONTEXT);
    for (auto& [base, import] : imports()) {
      if (import.pid != ticket.pid || import.remote_base != ticket.base || !is_open(base) ||
          block_at(base).context != &context) {
        continue;
      }
      ++import.opened;
      return void(*out = base);
    }
    Device& owner = device_of_gpu(ticket.gpu);
    *out = take_addresses(ticket.bytes);
    Block& block = add_block({*out, ticket.bytes, Kind::kPlain, &owner, &context});
    block.imported = block.from_ipc = true;
    imports()[*out] = {ticket.pid, ticket.base, 1};
  });
}
CUresult cuIpcOpenMemHandle(CUdeviceptr* out, CUipcMemHandle handle, unsigned flags) {
  return cuIpcOpenMemHandle_v2(out, handle, flags);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr base) {
  return api([&] {
    require(is_open(base));
    if (--imports()[base].opened > 0) return;
    imports().erase(base);
    free_block(block_at(base));
  });
}

CUresult cuMemPoolExportToShareableHandle(void* out, CUmemoryPool handle,
                                          CUmemAllocationHandleType type,
                                          unsigned long long flags) {
  return api([&] {
    const Pool& pool = find_pool(handle);
    require(out && pool.shareable && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags);
    if (!pool.is_on_gpu()) not_modelled("Exporting a host or managed pool");
    const Ticket ticket = {kMagic, this_process().pid, pool.device->gpu, 0, 0, &pool};
    const int file = memfd_create("pool", 0);
    require(file >= 0 && write(file, &ticket, sizeof ticket) == sizeof ticket,
            CUDA_ERROR_OPERATING_SYSTEM);
    *static_cast<int*>(out) = file;
  });
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool* out, void* shared,
                                            CUmemAllocationHandleType type,
                                            unsigned long long flags) {
  return api([&] {
    const int file = static_cast<int>(reinterpret_cast<intptr_t>(shared));
    Ticket ticket;
    require(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags &&
            pread(file, &ticket, sizeof ticket, 0) == sizeof ticket && ticket.magic == kMagic);
    *out =
        Pools::add({.device = &device_of_gpu(ticket.gpu), .kind = Kind::kPool, .imported = true});
    pool_tickets()[&find_pool(*out)] = ticket;
  });
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData* out, CUdeviceptr base) {
  return api([&] {
    const Block& block = block_at(base);
    require(block.pool && block.pool->shareable);
    const Ticket ticket = {kMagic, this_process().pid, block.device->gpu,
                           base,   block.bytes,        block.pool};
    output(out) = {};
    std::memcpy(out, &ticket, sizeof ticket);
  });
}

CUresult cuMemPoolImportPointer(CUdeviceptr* out, CUmemoryPool handle,
                                CUmemPoolPtrExportData* data) {
  return api([&] {
    const Pool& pool = find_pool(handle);
    require(out && data && pool.imported);
    Ticket ticket;
    std::memcpy(&ticket, data, sizeof ticket);
    const Ticket& origin = pool_tickets()[&pool];
    require(ticket.magic == kMagic && ticket.pid == origin.pid && ticket.pool == origin.pool);
    *out = take_addresses(ticket.bytes);
    add_block({*out, ticket.bytes, Kind::kPool, pool.device}).imported = true;
  });
}

}  // extern "C"
}  // namespace vramtrace::simulator
