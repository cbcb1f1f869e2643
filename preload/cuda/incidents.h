// Rare events that get a record of their own: failed requests, and memory shared with others.
#pragma once

#include <cstdint>

#include "preload/cuda/account.h"
#include "preload/writer/records.h"

namespace vramtrace::preload::cuda {

// `details` has the flags, and a tensor's shape and layer.
void write_failure(int device, Memory kind, uint64_t bytes, const Call& call,
                   const Event& details = {});

// For any other call that returns out of memory.
void write_unsized_failure();

// A failure under the allocator's lock has no list of processes. This adds it, once that is free.
void complete_failure();

// Once for each stack. `peer_device` is -1 when there is none.
void write_sharing(record::Sharing::Kind kind, int device, int peer_device = -1);

}  // namespace vramtrace::preload::cuda
