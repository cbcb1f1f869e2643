#include "preload/cuda/handles.h"

#include <utility>
#include <vector>

#include "preload/writer/trace.h"
#include "proto/ledger/flat_map.h"

namespace vramtrace::preload::cuda {

namespace {

// Later ones are not counted. The verdict is in by then.
constexpr size_t kMostHandles = 190'000;
// A line whose few handles come and go writes nothing for that.
constexpr uint32_t kLeastFall = 16;

struct LiveHandle {
  uint64_t key = 0;
  uint32_t group = 0;  // Its kind.
  uint32_t context = 0;
  StackId stack = 0;
  uint16_t device = 0;
};

struct Maker {
  uint64_t key = 0;  // The device and the stack.
  uint32_t group = 0;
  uint32_t live = 0;
  uint32_t most = 0;
};

struct HandleTables {
  ledger::FlatMap<LiveHandle> handles;
  ledger::FlatMap<Maker> makers;

  Maker& maker_of(const LiveHandle& handle) {
    const uint64_t key = uint64_t{handle.device} << 32 | handle.stack;
    if (makers.find(key, handle.group) == nullptr) makers.insert({key, handle.group});
    return *makers.find(key, handle.group);
  }

  void remove(uint64_t key, uint32_t group) {
    LiveHandle* handle = handles.find(key, group);
    if (handle == nullptr) return;
    Maker& maker = maker_of(*handle);
    if (const uint32_t fall = maker.most - --maker.live; fall >= std::max(maker.live, kLeastFall)) {
      maker.most = maker.live;
      write(Op::kHandlesFall, *handle, fall);
    }
    handles.erase(handle);
  }

  static void write(Op op, const LiveHandle& handle, uint32_t count) {
    trace::write({.amount = count,
                  .stack = handle.stack,
                  .op = op,
                  .detail = static_cast<uint8_t>(handle.group - 1),
                  .device = handle.device});
  }
};

HandleTables& handle_tables(const AccountLock& /*lock*/) {
  static auto& instance = *new HandleTables;
  return instance;
}

}  // namespace

void add_handle(Handle kind, const void* handle, Context context, StackId stack) {
  if (context.device < 0) return;
  const LiveHandle added = {reinterpret_cast<uintptr_t>(handle), detail_of(kind) + 1U, context.id,
                            stack, static_cast<uint16_t>(context.device)};
  const AccountLock lock;
  HandleTables& tables = handle_tables(lock);
  tables.remove(added.key, added.group);
  if (tables.handles.size() == kMostHandles) return;
  tables.handles.insert(added);
  if (Maker& maker = tables.maker_of(added); ++maker.live > maker.most) {
    maker.most = maker.live;
    HandleTables::write(Op::kHandlesRise, added, 1);
  }
}

void remove_handle(Handle kind, const void* handle) {
  const AccountLock lock;
  handle_tables(lock).remove(reinterpret_cast<uintptr_t>(handle), detail_of(kind) + 1U);
}

void remove_handles_of_context(const AccountLock& lock, uint32_t context) {
  std::vector<LiveHandle> gone;
  handle_tables(lock).handles.for_each([&](const LiveHandle& handle) {
    if (handle.context == context) gone.push_back(handle);
  });
  for (const LiveHandle& handle : gone) handle_tables(lock).remove(handle.key, handle.group);
}

}  // namespace vramtrace::preload::cuda
