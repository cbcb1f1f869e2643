#include "preload/stacks/capture.h"

#include <array>
#include <atomic>
#include <bit>
#include <typeinfo>
#include <utility>

#include "preload/stacks/hash.h"
#include "preload/stacks/native_stack.h"
#include "preload/stacks/notebook.h"
#include "preload/stacks/python_hash.h"
#include "preload/writer/trace.h"

namespace vramtrace::preload {

namespace {

// From a hash of a raw stack to its id. An entry is one word, so it needs no lock: 38 bits of the
// hash, two flags and the id. The bits that choose the set must match too.
template <int kSetBits, size_t kWays>
class StackCache {
 public:
  // One with no id when it is not there.
  Captured find(uint64_t hash) const {
    for (const std::atomic<uint64_t>& way : sets_[hash % kSets]) {
      const uint64_t rest = way.load(std::memory_order_acquire) ^ hash >> kTagShift << kTagShift;
      if (rest >> kTagShift == 0) return std::bit_cast<Captured>(static_cast<uint32_t>(rest));
    }
    return {};
  }

  void insert(uint64_t hash, Captured captured) {
    uint64_t entry = hash >> kTagShift << kTagShift | std::bit_cast<uint32_t>(captured);
    // The newest goes first, and the oldest falls out. Threads that race may lose one.
    for (std::atomic<uint64_t>& way : sets_[hash % kSets]) {
      const uint64_t older = way.load(std::memory_order_acquire);
      way.store(std::exchange(entry, older), std::memory_order_release);
    }
  }

 private:
  static constexpr size_t kSets = 1 << kSetBits;
  static constexpr int kTagShift = 26;

  alignas(64) std::array<std::array<std::atomic<uint64_t>, kWays>, kSets> sets_ = {};
};

// The first goes by python::quick_hash, so one of its code objects that is freed outdates it all.
constinit StackCache<13, 2> recent_stacks;
constinit StackCache<16, 4> all_stacks;

bool wants_native(NativeFrames when, bool has_python_frames) {
  if (when == NativeFrames::kAlways) return true;
  if (has_python_frames) return false;
  const python::Interpreter* interpreter = python::interpreter();
  if (interpreter == nullptr || !interpreter->supported) return true;
  return when == NativeFrames::kWithoutPythonLine && this_thread.backward == 0;
}

// A polymorphic object's type sits just before its table of virtual functions.
const std::type_info* const* virtual_table_of(const void* object) {
  return object != nullptr ? *static_cast<const std::type_info* const* const*>(object) : nullptr;
}

const char* type_name_of(const void* object) {
  const std::type_info* type = object != nullptr ? virtual_table_of(object)[-1] : nullptr;
  return type != nullptr ? type->name() : nullptr;
}

Captured define(std::span<void* const> native) {
  const ThreadState& thread = this_thread;
  std::vector<python::Frame> frames = python::read_frames();
  notebook::describe_cells(frames);
  return stack_table::intern({std::move(frames), native, thread.api, thread.backward,
                              type_name_of(thread.node), thread.origin, thread.operator_name});
}

// `hash` has all but the Python frames.
[[gnu::noinline]] Captured look_further(python::LiveFrame frame, std::span<void* const> native,
                                        Hash hash, uint64_t recent_hash) {
  const bool can_cache = trace::is_open() && python::hashes_are_reliable();
  const python::LastingHash lasting = frame ? python::lasting_hash(frame) : python::LastingHash();
  hash.add(lasting.value, 0);
  const Captured known = all_stacks.find(hash.value());
  const Captured captured = known.id != 0 ? known : define(native);
  if (can_cache && known.id == 0) all_stacks.insert(hash.value(), captured);
  if (can_cache && !lasting.has_short_lived_code) {
    python::rely_on_addresses(frame);
    recent_stacks.insert(recent_hash, captured);
  }
  return captured;
}

}  // namespace

Captured capture_stack(NativeFrames when, python::LiveFrame frame) {
  const ThreadState& thread = this_thread;
  Hash hash;
  std::span<void* const> native;
  if (wants_native(when, static_cast<bool>(frame))) {
    // The interpreter's native frames say nothing that the Python ones do not, and they change as
    // it specialises its bytecode, which would split one line's history in two.
    const native::Stack stack = native::read_stack(frame ? frame.python().code : AddressRange());
    native = stack.addresses;
    hash.add(stack.hash, module_epoch.load());
  }
  hash.add(thread.api, uint64_t{thread.backward} << 32 | thread.origin);
  hash.add(virtual_table_of(thread.node), reinterpret_cast<uintptr_t>(thread.operator_name));

  Hash recent = hash;
  if (frame)
    recent.add(python::quick_hash(frame), python::code_epoch.load(std::memory_order_acquire));
  if (const Captured known = recent_stacks.find(recent.value()); known.id != 0) return known;
  return look_further(frame, native, hash, recent.value());
}

}  // namespace vramtrace::preload
