#pragma once

namespace vramtrace::preload::frameworks {

// Stands for a tensor or a smart pointer that a hooked function returns. Not being trivial, it goes
// the same way.
struct Returned {
  Returned(const Returned&);
  ~Returned() {}  // NOLINT(modernize-use-equals-default): the job's code destroys the real one
  void* pointer;
};

}  // namespace vramtrace::preload::frameworks
