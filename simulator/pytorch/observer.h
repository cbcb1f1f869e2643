// Watches PyTorch's operators through its profiler's callbacks, which see every operator with its
// arguments and results and change none of them. So the simulator knows what each kernel wrote, and
// can keep the values on which a job's control flow and sizes depend.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace vramtrace::simulator::pytorch {

// Begins, if PyTorch is loaded. Call it without the driver's lock.
void observe();

// For a kernel that this thread has launched: whether an operator will account for what it wrote.
bool answers_for_kernel();

// What is known about the copy to the host that this thread is making.
struct Reading {
  std::optional<int64_t> answer;
  std::optional<bool> is_of_flags;
  bool is_stale = false;  // The operator's own kernel may have written those bytes.
};
Reading reading(size_t bytes);

}  // namespace vramtrace::simulator::pytorch
