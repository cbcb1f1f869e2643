#include "preload/base/safe_memory.h"

#include <sys/uio.h>
#include <unistd.h>

#include <utility>

namespace vramtrace::preload {

namespace {

bool copy(uintptr_t from, void* to, size_t bytes) {
  const iovec local = {to, bytes};
  const iovec remote = {reinterpret_cast<void*>(from), bytes};
  return std::cmp_equal(process_vm_readv(getpid(), &local, 1, &remote, 1, 0), bytes);
}

}  // namespace

bool SafeMemory::is_allowed() {
  const int known = 1;
  int copied = 0;
  return copy(reinterpret_cast<uintptr_t>(&known), &copied, sizeof copied) && copied == known;
}

uintptr_t SafeMemory::word(uintptr_t address) {
  constexpr uintptr_t kLowest = 1 << 16;
  constexpr int kAddressBits = 56;
  if (address < kLowest || address >> kAddressBits != 0 || address % sizeof(uintptr_t) != 0)
    return 0;
  const uintptr_t start = address - address % kPageBytes;
  std::unique_ptr<Page>& page = pages_[start / kPageBytes % kPages];
  if (!page) page = std::make_unique<Page>();
  if (std::exchange(page->address, start) != start && !copy(start, page->words.data(), kPageBytes))
    page->words.fill(0);
  return page->words[(address - start) / sizeof(uintptr_t)];
}

std::string SafeMemory::text(uintptr_t address, size_t most) {
  std::string found;
  for (; found.size() < most; ++address) {
    const auto letter = static_cast<char>(word(address - address % 8) >> address % 8 * 8);
    if (letter == '\0') break;
    found += letter;
  }
  return found;
}

}  // namespace vramtrace::preload
