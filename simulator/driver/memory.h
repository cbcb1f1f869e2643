// Every range of addresses that the driver knows. Device memory is only address space: the host
// faults on it, as it does on a GPU's.
#pragma once

#include <map>

#include "simulator/driver/driver.h"

namespace vramtrace::simulator {

struct Pool;

struct Block {
  CUdeviceptr base;
  uint64_t bytes;
  Kind kind;
  Device* device;
  Context* context = nullptr;  // Null for memory that outlives contexts.
  Pool* pool = nullptr;
  bool imported = false;  // Another process's memory, and charged to it.
  bool from_ipc = false;  // Imported, and closed where other imports are freed.
  bool on_host = false;   // The addresses are real memory.
};

std::map<CUdeviceptr, Block>& blocks();
Block* block_containing(CUdeviceptr address);
Block& block_at(CUdeviceptr base);
Block& add_block(const Block& block);
// Takes the block out of the ledger and the address space.
void free_block(const Block& block);

CUdeviceptr map_host_memory(uint64_t bytes);
CUdeviceptr take_addresses(uint64_t bytes);
void return_addresses(CUdeviceptr base, uint64_t bytes);
// True for any address that take_addresses may give out, allocated or not.
bool is_device_address(CUdeviceptr address);

// Stream-ordered memory, and the memory behind graphs.
struct Pool {
  Device* device;  // Null if its location is no GPU. Its blocks are then listed by their streams.
  Kind kind;       // The pinned and managed kinds take nothing from a GPU.
  uint64_t limit = 0;
  bool shareable = false;
  bool imported = false;
  uint64_t threshold = 0;
  uint64_t used = 0, used_high = 0;
  uint64_t reserved = 0, reserved_high = 0;
  bool destroyed = false;

  bool is_on_gpu() const { return kind == Kind::kPool || kind == Kind::kGraph; }
  void reserve(uint64_t more_bytes);
  void take(uint64_t bytes);
  void give_back(uint64_t bytes);
  void trim(uint64_t keep);
};

using Pools = Handles<Pool, CUmemoryPool>;

Pool& find_pool(CUmemoryPool handle);
Pool& graph_pool(Device& device);
// Any synchronisation lets pools go down to their release thresholds.
void trim_pools();
// Frees what was waiting only for exported handles to be closed.
void collect_shared_memory();

}  // namespace vramtrace::simulator
