#pragma once

#include "preload/cuda/account.h"

namespace vramtrace::preload::frameworks {

// What memory that PyTorch's allocator takes from CUDA stands for in this process.
cuda::Owner torch_allocator_role();

}  // namespace vramtrace::preload::frameworks
