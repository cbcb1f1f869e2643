#include "preload/stacks/stack_table.h"

#include <unwind.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "preload/base/fork_gate.h"
#include "preload/base/sharded_map.h"
#include "preload/frameworks/libraries.h"
#include "preload/stacks/shortening.h"
#include "preload/writer/records.h"
#include "preload/writer/trace.h"

namespace vramtrace::preload::stack_table {

namespace {

// The ledger has totals for each stack, so these bound its memory too.
constexpr size_t kMostStacks = 80'000;
constexpr size_t kMostDefinitions = 400'000;

// Frames and stacks are known by a hash of 64 bits, as in the cache before this table.
struct Definition {
  uint64_t key = 0;
  uint32_t group = 0;  // What it defines.
  uint32_t id = 0;
};
enum Group : uint32_t { kFrames = 1, kStacks };

struct LoadedModule {
  AddressRange range;
  uintptr_t bias = 0;
  std::string path;
  std::string build_id;
  uint32_t id = 0;
  bool is_torch_allocator = false;
  bool is_nccl = false;
  FrameSummary::Origin origin = FrameSummary::Origin::kSystem;
};

std::string absolute_path(const std::string& path) {
  if (path.starts_with('/')) return path;
  const std::unique_ptr<char, void (*)(void*)> resolved(
      realpath(path.empty() ? "/proc/self/exe" : path.c_str(), nullptr), std::free);
  return resolved ? resolved.get() : path;
}

class Table {
 public:
  Captured intern(const CallSite& site) {
    const Detail detail =
        detail_at(std::max({stacks_.size() * 100 / kMostStacks,
                            definitions_ * 100 / kMostDefinitions, trace::records_fullness()}));
    Captured captured;
    for (const void* address : site.native) {
      const LoadedModule& module = module_at(address);
      captured.in_torch_allocator |= module.is_torch_allocator;
      captured.in_nccl |= module.is_nccl;
    }
    // A stack that is known already stays whole.
    has_room_ = detail == Detail::kWhole;
    captured.id = stack_id(site);
    has_room_ = detail != Detail::kNothing;
    if (captured.id == 0) captured.id = shortened_id(site, std::min(detail, Detail::kOneLine));
    if (trace::is_open()) publish();
    return captured;
  }

  uint32_t intern(const char* text) {
    const uint32_t id = string_id(text);
    if (trace::is_open()) publish();
    return id;
  }

  StackId as_origin(StackId id) const {
    if (id == 0) return 0;
    const record::Stack& stack = stacks_[id - 1];
    for (StackId older = stack.thread_origin; older != 0;
         older = stacks_[older - 1].thread_origin) {
      const record::Stack& earlier = stacks_[older - 1];
      if (earlier.python == stack.python && earlier.native == stack.native) return older;
    }
    return id;
  }

  void extend_innermost_lines(std::vector<uint64_t>& lines) const {
    lines.insert(lines.end(), lines_.begin() + std::ssize(lines), lines_.end());
  }

  void keep(const std::string& record) {
    if (has_room_) add_to_log(record);
    if (trace::is_open()) publish();
  }

  void publish_all() {
    published_ = 0;
    has_told_of_shortening_ = false;
    publish();
  }

  bool forget_unloaded_modules() {
    std::vector<LoadedModule> kept;
    for_each_module([&](const Module& module) {
      std::copy_if(modules_.begin(), modules_.end(), std::back_inserter(kept),
                   [&](const LoadedModule& known) {
                     return known.bias == module.bias() && known.path == module.path() &&
                            known.build_id == module.build_id();
                   });
      return false;
    });
    const bool lost_any = kept.size() != modules_.size();
    modules_ = std::move(kept);
    if (lost_any) functions_.clear();
    return lost_any;
  }

 private:
  // 0 when some part of it is new and there is no room.
  StackId stack_id(const CallSite& site) {
    complete_ = true;
    record::Stack stack = {.api = string_id(site.api),
                           .backward = site.backward,
                           .autograd_node = string_id(site.autograd_node),
                           .thread_origin = site.thread_origin,
                           .operator_name = string_id(site.operator_name)};
    for (auto frame = site.python.rbegin(); complete_ && frame != site.python.rend(); ++frame) {
      stack.python = id_by_hash(kFrames, record::Frame{.caller = stack.python,
                                                       .file = string_id(frame->file, true),
                                                       .function = string_id(frame->function),
                                                       .line = frame->line});
    }
    for (auto address = site.native.rbegin(); complete_ && address != site.native.rend();
         ++address) {
      const LoadedModule& module = module_at(*address);
      stack.native = id_by_hash(
          kFrames, record::Frame{.caller = stack.native,
                                 .module = module.id,
                                 .address = reinterpret_cast<uintptr_t>(*address) - module.bias});
    }
    const StackId id = complete_ ? id_by_hash(kStacks, stack) : 0;
    if (id > stacks_.size()) {
      stacks_.push_back(stack);
      const python::Frame* top = site.python.empty() ? nullptr : &site.python.front();
      lines_.push_back(top != nullptr ? uint64_t{string_id(top->file)} << 32 | top->line : 0);
    }
    return id;
  }

  StackId shortened_id(CallSite site, Detail detail) {
    if (trace::is_open() && !std::exchange(has_told_of_shortening_, true))
      trace::note("the job has very many different call stacks, so later ones were shortened");
    const auto shorten = [&](auto& frames, bool is_native, auto summarise) {
      std::vector<FrameSummary> summaries(frames.size());
      std::ranges::transform(frames, summaries.begin(), summarise);
      const std::vector<bool> kept = frames_to_keep(summaries, detail, is_native);
      std::erase_if(frames, [&](auto& frame) { return !kept[&frame - frames.data()]; });
    };
    shorten(site.python, false, [](const python::Frame& frame) {
      const std::hash<std::string> hash_of;
      return FrameSummary{hash_of(frame.file) * 3 + hash_of(frame.function),
                          origin_of_python(frame.file)};
    });
    std::vector<void*> native(site.native.begin(), site.native.end());
    shorten(native, true, [&](void* address) {
      return FrameSummary{function_at(address), module_at(address).origin};
    });
    site.native = native;
    return stack_id(site);
  }

  uintptr_t function_at(void* address) {
    const auto [known, is_new] = functions_.try_emplace(address);
    if (is_new) known->second = _Unwind_FindEnclosingFunction(address);
    return reinterpret_cast<uintptr_t>(known->second != nullptr ? known->second : address);
  }

  // The id of `key`, which is defined with `encode` when it is new.
  template <typename Map, typename Encode>
  uint32_t id_of(Map& ids, const typename Map::key_type& key, Encode encode) {
    if (const auto known = ids.find(key); known != ids.end()) return known->second;
    if (!has_room_) {
      complete_ = false;
      return 0;
    }
    const auto id = static_cast<uint32_t>(ids.size() + 1);
    add_to_log(encode(id));
    ids.emplace(key, id);
    return id;
  }

  void add_to_log(const std::string& definition) {
    const auto size = static_cast<uint16_t>(definition.size());
    log_.append(reinterpret_cast<const char*>(&size), sizeof size).append(definition);
    ++definitions_;
  }

  template <typename Value>
  uint32_t id_by_hash(Group group, const Value& value) {
    static_assert(std::has_unique_object_representations_v<Value>);
    const uint64_t key =
        std::hash<std::string_view>()({reinterpret_cast<const char*>(&value), sizeof value});
    if (const Definition* known = ids_.find(key, group)) return known->id;
    if (!has_room_) {
      complete_ = false;
      return 0;
    }
    const auto id = static_cast<uint32_t>(group == kFrames ? ++frames_ : stacks_.size() + 1);
    add_to_log(record::encode(id, value));
    ids_.insert({key, group, id});
    return id;
  }

  uint32_t string_id(const std::string& text, bool is_file = false) {
    return id_of(strings_, text, [&](uint32_t id) {
      return record::encode(record::String{id, text, is_file ? read_clock(CLOCK_REALTIME) : 0});
    });
  }

  uint32_t string_id(const char* text) {
    return text != nullptr ? string_id(std::string(text)) : 0;
  }

  const LoadedModule& module_at(const void* address) {
    const auto known =
        std::find_if(modules_.begin(), modules_.end(),
                     [&](const LoadedModule& module) { return module.range.contains(address); });
    if (known != modules_.end()) return *known;
    LoadedModule found;
    const bool exists = for_each_module([&](const Module& module) {
      if (!module.range().contains(address)) return false;
      found = {module.range(),
               module.bias(),
               std::string(module.path()),
               std::string(module.build_id()),
               0,
               frameworks::is_torch_allocator(module.file_name()),
               frameworks::is_nccl(module.file_name()),
               origin_of_library(module.file_name())};
      return true;
    });
    if (!exists) return no_module_;
    const std::string path = absolute_path(found.path);
    found.id = id_of(module_ids_, {path, found.build_id}, [&](uint32_t id) {
      return record::encode(record::Module{id, path, found.build_id});
    });
    return modules_.emplace_back(std::move(found));
  }

  void publish() {
    while (published_ < log_.size()) {
      uint16_t size = 0;
      std::memcpy(&size, log_.data() + published_, sizeof size);
      trace::write_record(std::string_view(log_).substr(published_ + sizeof size, size));
      published_ += sizeof size + size;
    }
  }

  std::unordered_map<std::string, uint32_t> strings_;
  std::vector<uint64_t> lines_ = {0};
  std::map<std::pair<std::string, std::string>, uint32_t> module_ids_;
  ShardedMap<Definition, 5> ids_;
  size_t frames_ = 0;
  std::unordered_map<void*, void*> functions_;  // By return address.
  std::vector<record::Stack> stacks_;
  std::vector<LoadedModule> modules_;
  const LoadedModule no_module_ = {};
  std::string log_;  // Every definition, each after its size.
  size_t published_ = 0;
  size_t definitions_ = 0;
  bool has_room_ = true;
  bool has_told_of_shortening_ = false;
  bool complete_ = true;  // Whether every part of the stack at hand has an id.
};

constinit std::mutex mutex;
constinit Table* table = nullptr;

template <typename Use>
auto with_table(Use use) {
  const NoFork no_fork;
  const std::lock_guard lock(mutex);
  if (table == nullptr) table = new Table;
  return use(*table);
}

}  // namespace

Captured intern(const CallSite& site) {
  return with_table([&](Table& locked) { return locked.intern(site); });
}

uint32_t string_id(const char* text) {
  return with_table([&](Table& locked) { return locked.intern(text); });
}

StackId as_origin(StackId stack) {
  return with_table([&](Table& locked) { return locked.as_origin(stack); });
}

void extend_innermost_lines(std::vector<uint64_t>& lines) {
  with_table([&](Table& locked) { locked.extend_innermost_lines(lines); });
}

void keep(const std::string& record) {
  with_table([&](Table& locked) { locked.keep(record); });
}

void publish_all() {
  with_table([](Table& locked) { locked.publish_all(); });
}

bool forget_unloaded_modules() {
  return with_table([](Table& locked) { return locked.forget_unloaded_modules(); });
}

}  // namespace vramtrace::preload::stack_table
