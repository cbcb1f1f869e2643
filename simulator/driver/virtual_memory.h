// What a CUmemGenericAllocationHandle names: memory from cuMemCreate, or a multicast object.
#pragma once

#include <map>
#include <string>

#include "simulator/driver/driver.h"

namespace vramtrace::simulator {

using Handle = CUmemGenericAllocationHandle;

// What an exported descriptor reads as.
struct Description {
  uint64_t bytes;
  int gpu;
  CUmemAllocationProp properties;
  unsigned team_size = 0;  // Only a multicast object has a team of GPUs.
};

struct Allocation;

// A mapping or a binding. The allocation lasts while any copy does.
using Hold = std::shared_ptr<const Allocation>;

struct Allocation {
  struct Binding {
    uint64_t bytes;
    Hold memory;
  };

  Description description;
  Device* device;
  int references = 1;
  int holds = 0;
  // Every exported descriptor holds a shared lock on this file, and so does every import.
  std::string exported_file;
  int imported_descriptor = -1;

  // Of a multicast object, as far as this process made them. Bindings are by GPU and offset.
  std::vector<Device*> team;
  std::map<std::pair<Device*, uint64_t>, Binding> bindings;

  bool is_multicast() const { return description.team_size != 0; }
  void charge(int sign) const;
};
using Allocations = Handles<Allocation, Handle>;

// The allocation behind a handle that has not been released.
Allocation& referenced(Handle handle);
Hold hold(Handle handle);
// The handle behind the mapping that an address lies in.
Handle mapped_at(CUdeviceptr address);
// Reads a descriptor from cuMemExportToShareableHandle.
Description read_description(int file);

void require_pages(uint64_t bytes);
// For a call that would wait until a multicast object has all its GPUs.
void require_whole_team(const Allocation& object);

}  // namespace vramtrace::simulator
