// What nvidia-smi shows. Every answer is optional: NVML may be missing, or may not say.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "preload/writer/records.h"

namespace vramtrace::preload::nvml {

// Safe on several threads at once. It takes the loader's lock, so hold no other.
void load();
bool is_loaded();
std::string driver_version();

// Ties a CUDA ordinal to NVML's device, and sets the GPU's index (and its UUID, under MIG).
void attach(record::Gpu& gpu, const std::string& bus_id);

using Holder = record::Failure::Holder;  // With 0 bytes where NVML gives no figure.

// Without the driver's reserve.
std::optional<uint64_t> device_bytes(int device);
// Each list takes a lock on the whole driver, for milliseconds. That of MPS's clients is left out
// if the first has `enough_pid`.
std::vector<Holder> holders(int device, uint32_t enough_pid = 0);
std::optional<uint32_t> utilisation(int device);

}  // namespace vramtrace::preload::nvml
