// Reads this process's memory in a way that cannot fault, whatever the address.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace vramtrace::preload {

// It copies whole pages and keeps them, so it is for one short look at memory that stands still.
class SafeMemory {
 public:
  // False when the system forbids it, as a seccomp filter may.
  static bool is_allowed();

  // 0 when the address is not aligned, or cannot be read.
  uintptr_t word(uintptr_t address);
  // A C string, or its beginning.
  std::string text(uintptr_t address, size_t most);

 private:
  static constexpr size_t kPageBytes = 4096;
  static constexpr size_t kPages = 1021;

  struct Page {
    uintptr_t address = 0;
    std::array<uintptr_t, kPageBytes / sizeof(uintptr_t)> words;
  };

  std::vector<std::unique_ptr<Page>> pages_ = std::vector<std::unique_ptr<Page>>(kPages);
};

}  // namespace vramtrace::preload
