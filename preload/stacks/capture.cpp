#include "preload/stacks/capture.h"

#include <array>
#include <atomic>
#include <optional>

#include "preload/stacks/native_stack.h"
#include "preload/stacks/notebook.h"
#include "preload/writer/trace.h"

namespace vramtrace::preload {

namespace {

// From the hash of a raw stack to its id. An entry is one word, so it needs no lock: 38 bits of the
// hash, two flags and the id. With the 16 bits that choose the set, 54 bits must match.
class StackCache {
 public:
  std::optional<Captured> find(uint64_t hash) const {
    for (const std::atomic<uint64_t>& way : sets_[hash % kSets]) {
      const uint64_t entry = way.load(std::memory_order_acquire);
      if (entry >> kTagShift == hash >> kTagShift && entry != 0) {
        return Captured{static_cast<StackId>(entry & format::kMaxId), (entry & kInAllocator) != 0,
                        (entry & kInNccl) != 0};
      }
    }
    return std::nullopt;
  }

  void insert(uint64_t hash, Captured captured) {
    uint64_t entry = hash >> kTagShift << kTagShift |
                     (captured.in_torch_allocator ? kInAllocator : 0) |
                     (captured.in_nccl ? kInNccl : 0) | captured.id;
    // The newest goes first, and the oldest falls out.
    for (std::atomic<uint64_t>& way : sets_[hash % kSets]) entry = way.exchange(entry);
  }

 private:
  static constexpr size_t kSets = 1 << 16;
  static constexpr uint64_t kInAllocator = format::kMaxId + 1;
  static constexpr uint64_t kInNccl = kInAllocator << 1;
  static constexpr int kTagShift = 26;

  alignas(64) std::array<std::array<std::atomic<uint64_t>, 4>, kSets> sets_ = {};
};

constinit StackCache cache;

bool wants_native(NativeFrames when, bool has_python_frames) {
  if (when == NativeFrames::kAlways) return true;
  if (has_python_frames) return false;
  const python::Interpreter* interpreter = python::interpreter();
  if (interpreter == nullptr || !interpreter->supported) return true;
  return when == NativeFrames::kWithoutPythonLine && this_thread.backward == 0;
}

[[gnu::noinline]] Captured define(std::span<void* const> native, uint64_t hash, bool cacheable) {
  const ThreadState& thread = this_thread;
  std::vector<python::Frame> frames = python::read_frames();
  notebook::describe_cells(frames);
  const Captured captured =
      stack_table::intern({std::move(frames), native, thread.api, thread.backward,
                           thread.autograd_node, thread.origin, thread.operator_name});
  if (cacheable) cache.insert(hash, captured);
  return captured;
}

}  // namespace

Captured capture_stack(NativeFrames when) {
  const ThreadState& thread = this_thread;
  Hash hash;
  const bool has_python_frames = python::hash_frames(hash);
  std::span<void* const> native;
  if (wants_native(when, has_python_frames)) {
    // The interpreter's native frames say nothing that the Python ones do not, and they change as
    // it specialises its bytecode, which would split one line's history in two.
    const python::Interpreter* interpreter = has_python_frames ? python::interpreter() : nullptr;
    const native::Stack stack =
        native::read_stack(interpreter != nullptr ? interpreter->code : AddressRange());
    native = stack.addresses;
    hash.add(stack.hash, module_epoch.load());
  }
  hash.add(thread.api, uint64_t{thread.backward} << 32 | thread.origin);
  hash.add(thread.autograd_node, reinterpret_cast<uintptr_t>(thread.operator_name));

  if (const auto known = cache.find(hash.value())) return *known;
  return define(native, hash.value(), trace::is_open() && python::hashes_are_reliable());
}

}  // namespace vramtrace::preload
