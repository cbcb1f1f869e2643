// The dictionary of torch.cuda.memory._snapshot(), for pytorch.org/memory_viz and _memory_viz.py.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "analyzer/reports/export/export.h"
#include "analyzer/reports/export/pickle.h"

namespace vramtrace {

namespace {

// Above every real address, and still exact in the web viewer's doubles.
constexpr uint64_t kMadeUpAddresses = uint64_t{1} << 52;
constexpr uint64_t kSmallSegmentBytes = uint64_t{2} << 20;

// A snapshot knows of one process only, so each process's use of a GPU becomes a device.
struct SnapshotDevice {
  const Process* process = nullptr;  // Null for a number that is not used.
  const GpuUse* use = nullptr;
};

// The largest use of an ordinal keeps that number, and the others follow.
std::vector<SnapshotDevice> number_devices(const Export& task) {
  std::vector<SnapshotDevice> uses;
  for (const Process* process : task.processes) {
    for (const GpuUse& use : process->gpus) uses.push_back({process, &use});
  }
  std::vector<SnapshotDevice> devices;
  for (const SnapshotDevice& one : uses) {
    devices.resize(std::max<size_t>(devices.size(), one.use->gpu.ordinal + 1));
    SnapshotDevice& best = devices[one.use->gpu.ordinal];
    if (best.use == nullptr || one.use->peak.total_bytes() > best.use->peak.total_bytes())
      best = one;
  }
  for (const SnapshotDevice& one : uses) {
    if (devices[one.use->gpu.ordinal].use != one.use) devices.push_back(one);
  }
  return devices;
}

// One device's entries as they happen, and its segments at the end.
class SnapshotHistory : public Listener {
 public:
  SnapshotHistory(Pickler& pickle, const Export& task, const SnapshotDevice& device)
      : pickle_(pickle),
        process_(*device.process),
        gpu_(device.use->gpu),
        start_unix_ns_(task.job.start_unix_ns()) {}

  // What came and went in the dropped stretch is unknown, so the blocks start afresh.
  void resume(uint64_t time_ns, uint64_t /*dropped*/, std::span<const Event> held,
              const ledger::State& /*state*/) override {
    if (over_) return;
    while (!live_.empty()) release(live_.begin(), time_ns, 0);
    for (const Event& block : held) {
      if (ledger_device_of(block) == gpu_.ordinal) allocate(block);
    }
  }

  void hear(const Event& event, uint32_t /*owner*/, const ledger::State& /*state*/) override {
    over_ |= event.op == Op::kShutdown;
    if (over_ || ledger_device_of(event) != gpu_.ordinal) return;
    if (event.op == Op::kAlloc || event.op == Op::kFree) {
      const auto block = live_.find(BlockKey(event));
      if (block != live_.end()) release(block, event.time_ns, event.stack);
    }
    if (event.op == Op::kAlloc) allocate(event);
    if (event.op == Op::kFail && event.memory() != Memory::kCache) run_out(event);
  }

  // A tensor or pooled block outside every segment, as with expandable segments, gets one of its
  // own, and the rest of such a cache is one more.
  void write_segments(size_t number) {
    std::map<uint64_t, Segment> segments;
    uint64_t placeless_cache = 0;
    for (const auto& [key, block] : live_) {
      if (key.memory != Memory::kCache) continue;
      if (is_placeless_cache(block)) {
        placeless_cache += block.amount;
      } else {
        segments[block.address] = {block};
      }
    }
    for (const auto& [key, block] : live_) {
      if (key.memory == Memory::kCache) continue;
      const auto after = segments.upper_bound(block.address);
      if (after != segments.begin() && std::prev(after)->second.take(block)) continue;
      write_segment({block, {&block}}, number);
      if (key.memory != Memory::kDirect)
        placeless_cache = less_or_zero(placeless_cache, block.amount);
    }
    for (const auto& [address, segment] : segments) write_segment(segment, number);
    if (placeless_cache > 0) {
      write_segment({{.address = make_up_address(placeless_cache), .amount = placeless_cache}},
                    number);
    }
  }

 private:
  using Live = std::map<BlockKey, Event>;

  struct Segment {
    // Takes a block that lies inside it, after the last.
    bool take(const Event& block) {
      const uint64_t start =
          blocks.empty() ? whole.address : blocks.back()->address + blocks.back()->amount;
      if (block.address < start || block.address + block.amount > whole.address + whole.amount)
        return false;
      blocks.push_back(&block);
      return true;
    }

    Event whole;
    std::vector<const Event*> blocks;
  };

  static bool is_placeless_cache(const Event& block) {
    return block.memory() == Memory::kCache && block.address >= kMadeUpAddresses;
  }

  uint64_t make_up_address(uint64_t bytes) {
    return kMadeUpAddresses + std::exchange(made_up_, (made_up_ + bytes + 1) % kMadeUpAddresses);
  }

  // Direct memory is a segment with one block.
  void allocate(const Event& event) {
    if (live_.size() >= ledger::kMaxBlocks) return;
    Event& block = live_[BlockKey(event)] = event;
    if (block.address >= kMadeUpAddresses) block.address = make_up_address(block.amount);
    if (is_segment(block)) write_entry("segment_alloc", block, block.time_ns);
    if (block.memory() != Memory::kCache) write_entry("alloc", block, block.time_ns);
  }

  void release(Live::iterator found, uint64_t time_ns, uint32_t freeing_stack) {
    Event& block = found->second;
    block.stack = freeing_stack;
    if (block.memory() != Memory::kCache) {
      write_entry("free_requested", block, time_ns);
      write_entry("free_completed", block, time_ns);
    }
    if (is_segment(block)) write_entry("segment_free", block, time_ns);
    live_.erase(found);
  }

  static bool is_segment(const Event& block) {
    return block.memory() == Memory::kCache || block.memory() == Memory::kDirect;
  }

  void run_out(const Event& event) {
    const auto used = process_.records->failures[event.address].device_used_bytes;
    open_entry("oom", event, event.time_ns);
    pickle_.item("device_free", less_or_zero(gpu_.total_bytes, used.value_or(gpu_.total_bytes)));
    close_element();
  }

  void open_entry(const char* action, const Event& event, uint64_t time_ns) {
    pickle_.open_dict();
    pickle_.item("action", action);
    pickle_.item("size", event.amount);
    pickle_.item("stream", 0);
    pickle_.item("time_us", (start_unix_ns_ + time_ns) / 1000);
    pickle_.item("user_metadata",
                 event.memory() == Memory::kDirect || event.memory() == Memory::kPooled
                     ? "outside PyTorch's allocator"
                     : "");
    write_frames(event.stack);
  }

  void write_entry(const char* action, const Event& block, uint64_t time_ns) {
    open_entry(action, block, time_ns);
    pickle_.item("addr", block.address);
    close_element();
  }

  void close_element() {
    pickle_.close_dict();
    pickle_.append();
  }

  void write_segment(const Segment& segment, size_t number) {
    const Event& whole = segment.whole;
    pickle_.open_dict();
    pickle_.item("device", number);
    pickle_.item("address", whole.address);
    pickle_.item("total_size", whole.amount);
    pickle_.item("stream", 0);
    pickle_.item("segment_type", whole.amount <= kSmallSegmentBytes ? "small" : "large");
    pickle_.text("segment_pool_id");
    pickle_.pair(0, 0);
    write_frames(whole.stack);
    pickle_.text("blocks");
    pickle_.list();
    uint64_t next = whole.address;
    uint64_t active = 0;
    for (const Event* block : segment.blocks) {
      write_block("inactive", {.address = next, .amount = block->address - next});
      write_block("active_allocated", *block);
      next = block->address + block->amount;
      active += block->amount;
    }
    write_block("inactive", {.address = next, .amount = whole.address + whole.amount - next});
    for (const char* key : {"allocated_size", "active_size", "requested_size"})
      pickle_.item(key, active);
    close_element();
  }

  void write_block(const char* state, const Event& block) {
    if (block.amount == 0) return;
    pickle_.open_dict();
    pickle_.item("address", block.address);
    pickle_.item("size", block.amount);
    pickle_.item("requested_size", block.amount);
    pickle_.item("state", state);
    write_frames(block.stack);
    close_element();
  }

  void write_frames(uint32_t stack) {
    pickle_.text("frames");
    const auto [known, is_new] = stacks_.try_emplace(stack);
    if (!is_new) return pickle_.recall(known->second);
    pickle_.list();
    known->second = pickle_.remember();
    for (const Site* site : process_.stacks.sites(stack)) {
      pickle_.open_dict();
      pickle_.item("filename", site->file);
      pickle_.item("line", site->line);
      pickle_.item("name", site->function);
      close_element();
    }
  }

  Pickler& pickle_;
  const Process& process_;
  const Gpu& gpu_;
  uint64_t start_unix_ns_;
  Live live_;
  std::unordered_map<uint32_t, uint32_t> stacks_;  // As the pickle remembers them.
  uint64_t made_up_ = 0;
  bool over_ = false;  // The clean-up at exit is left out.
};

}  // namespace

void export_pytorch(Export& task, OutputFile& file) {
  const std::vector<SnapshotDevice> devices = number_devices(task);
  Pickler pickle(file);
  std::map<size_t, SnapshotHistory> histories;
  pickle.open_dict();
  pickle.text("device_traces");
  pickle.list();
  for (size_t number = 0; number < devices.size(); ++number) {
    pickle.list();
    if (const auto& [process, use] = devices[number]; process != nullptr) {
      task.play(*process,
                histories.try_emplace(number, pickle, task, devices[number]).first->second);
      if (task.processes.size() > 1 || use->gpu.index != number) {
        task.notes.push_back(fmt::format("device {} is GPU {} as {} on {} used it", number,
                                         use->gpu.index, process->label(),
                                         process->identity().host));
      }
    }
    pickle.append();
  }
  pickle.text("segments");
  pickle.list();
  for (auto& [number, history] : histories) history.write_segments(number);
  pickle.text("vramtrace_notes");
  pickle.list();
  for (const std::string& note : task.notes) {
    pickle.text(note);
    pickle.append();
  }
  pickle.close_dict();
  pickle.finish();
}

}  // namespace vramtrace
