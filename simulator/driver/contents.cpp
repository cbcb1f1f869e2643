#include "simulator/driver/contents.h"

#include <cstring>

#include "simulator/driver/memory.h"
#include "simulator/pytorch/observer.h"

namespace vramtrace::simulator {
namespace {

// Loading a model is many small copies, and nothing overwrites them.
constexpr uint64_t kMostRememberedBytes = 128 * kMiB;

struct Known {
  Known part(size_t offset, size_t length) const {
    const size_t period = contents.pattern.size();
    const std::string& pattern = contents.pattern;
    return {
        length,
        {period == bytes ? pattern.substr(offset, length)
                         : (pattern + pattern).substr(offset % period, std::min(period, length)),
         contents.certainty},
        is_kept};
  }

  void write(char* out) const {
    const std::string& pattern = contents.pattern;
    if (pattern.find_first_not_of(pattern[0]) == std::string::npos)
      return void(std::memset(out, pattern[0], bytes));
    for (size_t at = 0; at < bytes; at += pattern.size()) pattern.copy(out + at, bytes - at);
  }

  size_t bytes;
  Contents contents;
  bool is_kept = false;
};

struct Remembered {
  std::map<CUdeviceptr, Known> known;
  uint64_t bytes = 0;
};

Remembered& remembered() { return immortal<Remembered>(); }
char* host(CUdeviceptr address) { return reinterpret_cast<char*>(address); }
thread_local bool is_answered_for = false;

// Checks a range against its allocation. Neighbouring mappings of virtual memory count as one.
bool on_device(CUdeviceptr address, size_t bytes) {
  require(address != 0);
  const Block* block = block_containing(address);
  if (!block) {
    require(!is_device_address(address));
    return false;
  }
  if (block->on_host) return false;
  while (bytes > block->base + block->bytes - address) {
    require(block->kind == Kind::kVirtual);
    block = block_containing(block->base + block->bytes);
    require(block && block->kind == Kind::kVirtual);
  }
  return true;
}

auto first_overlap(CUdeviceptr base) {
  auto next = remembered().known.upper_bound(base);
  if (next == remembered().known.begin()) return next;
  const auto before = std::prev(next);
  return before->first + before->second.bytes > base ? before : next;
}

void forget_all_but_the_kept() {
  std::erase_if(remembered().known, [](const auto& entry) {
    if (!entry.second.is_kept) remembered().bytes -= entry.second.contents.pattern.size();
    return !entry.second.is_kept;
  });
}

void remember(CUdeviceptr base, Known known) {
  if (known.bytes == 0) return;
  remembered().bytes += known.contents.pattern.size();
  remembered().known[base] = std::move(known);
}

// By their offset in the range.
std::vector<std::pair<size_t, Known>> known_parts(CUdeviceptr base, size_t bytes) {
  std::vector<std::pair<size_t, Known>> parts;
  for (auto next = first_overlap(base); next != remembered().known.end(); ++next) {
    const auto& [start, known] = *next;
    if (start >= base + bytes) break;
    const CUdeviceptr from = std::max(start, base);
    const CUdeviceptr to = std::min<CUdeviceptr>(start + known.bytes, base + bytes);
    parts.emplace_back(from - base, known.part(from - start, to - from));
  }
  return parts;
}

// The bytes that are not remembered become `filler`. Returns whether any was.
bool load(char* out, CUdeviceptr base, size_t bytes, char filler = 0) {
  std::memset(out, filler, bytes);
  const auto parts = known_parts(base, bytes);
  for (const auto& [offset, known] : parts) known.write(out + offset);
  return !parts.empty();
}

// Zero keeps uncomputed indices harmless. A lone byte is taken for a flag, and is true: otherwise
// checks of arguments fail. PyTorch says what its bytes mean, and gets better answers.
void read_back(char* out, CUdeviceptr from, size_t bytes) {
  const pytorch::Reading reading = pytorch::reading(bytes);
  if (reading.answer) return void(std::memcpy(out, &*reading.answer, bytes));
  const char filler = reading.is_of_flags.value_or(bytes == 1) ? 1 : 0;
  if (reading.is_stale) return void(std::memset(out, filler, bytes));
  load(out, from, bytes, filler);
}

void store_bytes(CUdeviceptr to, const void* in, size_t bytes) {
  if (!in || bytes > kLargestMovedPayload) return forget_contents(to, bytes);
  store_contents(to, bytes, {std::string(static_cast<const char*>(in), bytes)});
}

}  // namespace

std::optional<Contents> recall_contents(CUdeviceptr base, size_t bytes) {
  auto parts = known_parts(base, bytes);
  size_t covered = 0;
  Certainty certainty = Certainty::kKnown;
  for (const auto& [offset, known] : parts) {
    covered += known.bytes;
    certainty = std::max(certainty, known.contents.certainty);
  }
  if (covered < bytes) return std::nullopt;
  if (parts.size() == 1) return std::move(parts[0].second.contents);
  if (bytes > kLargestKnown) return std::nullopt;
  Contents all = {std::string(bytes, '\0'), certainty};
  for (const auto& [offset, known] : parts) known.write(all.pattern.data() + offset);
  return all;
}

void store_contents(CUdeviceptr base, size_t bytes, Contents contents) {
  forget_contents(base, bytes);
  if (remembered().bytes > kMostRememberedBytes) forget_all_but_the_kept();
  remember(base, {bytes, std::move(contents)});
}

void forget_contents(CUdeviceptr base, size_t bytes) {
  auto& all = remembered().known;
  const CUdeviceptr end = base + bytes;
  for (auto next = first_overlap(base); next != all.end() && next->first < end;) {
    const auto node = all.extract(next++);
    const CUdeviceptr start = node.key();
    const Known& old = node.mapped();
    remembered().bytes -= old.contents.pattern.size();
    if (start < base) remember(start, old.part(0, base - start));
    if (start + old.bytes > end) remember(end, old.part(end - start, start + old.bytes - end));
  }
}

void keep_contents(CUdeviceptr base, size_t bytes) {
  for (auto next = first_overlap(base);
       next != remembered().known.end() && next->first < base + bytes; ++next)
    next->second.is_kept = true;
}

void age_contents() {
  if (!is_answered_for && !pytorch::answers_for_kernel()) forget_all_but_the_kept();
}

void move_bytes(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  if (bytes == 0) return;
  const bool to_device = on_device(to, bytes);
  const bool from_device = on_device(from, bytes);
  if (to_device && from_device) {
    auto parts = known_parts(from, bytes);
    forget_contents(to, bytes);
    for (auto& [offset, known] : parts)
      store_contents(to + offset, known.bytes, std::move(known.contents));
  } else if (to_device) {
    store_bytes(to, host(from), bytes);
  } else if (from_device) {
    read_back(host(to), from, bytes);
  } else {
    std::memmove(host(to), host(from), bytes);
  }
}

void fill_bytes(CUdeviceptr to, uint32_t pattern, size_t pattern_bytes, size_t count) {
  if (count == 0) return;
  const size_t bytes = pattern_bytes * count;
  const Block* block = block_containing(to);
  require(block && to % pattern_bytes == 0 && count <= SIZE_MAX / pattern_bytes);
  const Contents contents = {std::string(reinterpret_cast<const char*>(&pattern), pattern_bytes)};
  if (on_device(to, bytes)) return store_contents(to, bytes, contents);
  require(bytes <= block->base + block->bytes - to);
  Known{bytes, contents}.write(host(to));
}

bool peek_payload(void* out, CUdeviceptr from, size_t bytes) {
  bool known = false;
  api([&] { known = on_device(from, bytes) && load(static_cast<char*>(out), from, bytes); });
  return known;
}

void poke_payload(CUdeviceptr to, const void* in, size_t bytes) {
  api([&] {
    if (!in || on_device(to, bytes)) store_bytes(to, in, bytes);
  });
}

void answer_for_kernels(bool answers) { is_answered_for = answers; }

}  // namespace vramtrace::simulator
