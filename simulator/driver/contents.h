// What device memory holds. Small copies, and fills of any size, are remembered until a kernel runs
// that might have overwritten them. Everything else is uncomputed.
#pragma once

#include <optional>
#include <string>

#include "simulator/common/private_api.h"

namespace vramtrace::simulator {

// The most that is remembered of one tensor whose elements differ.
constexpr size_t kLargestKnown = 8 << 20;

// A result is as uncertain as the least certain of its inputs.
enum class Certainty {
  kKnown,        // A GPU would have the same.
  kLeaned,       // A rule in pytorch/ chose it.
  kPlaceholder,  // It stands for random numbers: good as a size, but equal to nothing.
  kUncomputed,
};

struct Contents {
  std::string pattern;  // It repeats, if it is shorter than the range.
  Certainty certainty = Certainty::kKnown;
};

// Either side may be host or device memory. Throws if a device range is not allocated.
void move_bytes(CUdeviceptr to, CUdeviceptr from, size_t bytes);
void fill_bytes(CUdeviceptr to, uint32_t pattern, size_t pattern_bytes, size_t count);

// Nothing unless all of the range is remembered.
std::optional<Contents> recall_contents(CUdeviceptr base, size_t bytes);
void store_contents(CUdeviceptr base, size_t bytes, Contents contents);
void forget_contents(CUdeviceptr base, size_t bytes);
// They stay until they are stored or forgotten, whatever kernels run.
void keep_contents(CUdeviceptr base, size_t bytes);
// A kernel has run. Unless somebody answers for what it wrote, it may have written anywhere.
void age_contents();

// For the stand-in NCCL; see PrivateApi.
bool peek_payload(void* out, CUdeviceptr from, size_t bytes);
void poke_payload(CUdeviceptr to, const void* in, size_t bytes);
void answer_for_kernels(bool answers);

}  // namespace vramtrace::simulator
