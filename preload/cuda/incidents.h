// Rare happenings that get a record of their own.
#pragma once

#include <cstdint>

#include "preload/base/thread_state.h"
#include "preload/writer/records.h"
#include "proto/event.h"

namespace vramtrace::preload::cuda {

// A request ran out of memory. `tensor` has the flags, the shape and the layer.
void write_failure(int device, Memory kind, uint64_t bytes, StackId stack,
                   const Event& tensor = {});

void write_sharing(record::Sharing::Kind kind, int device, int peer_device = -1);

}  // namespace vramtrace::preload::cuda
