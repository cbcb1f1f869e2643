// When a census is taken, and by which thread. None of this acts unless keepers are switched on.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "proto/format.h"

namespace vramtrace::preload::census {

// From the allocator's hook, under its lock. `live_bytes` is 0 when PyTorch does not say.
void note_tensor(int device, uint64_t live_bytes);

// By GPU. A census follows when its tensors pass that many bytes, and at each further quarter.
using Ceilings = std::array<uint64_t, format::kMaxDevices>;
void search_above(const Ceilings& ceilings);

// As a model is called from outside every other. Returns kEvaluation or nothing.
uint16_t read_model(const void* model);

// For a line of one of Inductor's files. The answer is written when a thread next has the GIL.
void ask_for_source(const std::string& file, uint32_t line);

// On the thread that ran out of memory, once the allocator's lock is free and before its frames
// unwind.
void search_after_failure();

// Returns whether a census was written.
bool search_now();

}  // namespace vramtrace::preload::census
