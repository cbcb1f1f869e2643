#include "preload/stacks/stack_table.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "preload/base/fork_gate.h"
#include "preload/frameworks/libraries.h"
#include "preload/writer/records.h"
#include "preload/writer/trace.h"

namespace vramtrace::preload::stack_table {

namespace {

// Keeps the table near 40 MiB in a job that never stops making new code.
constexpr size_t kMaxDefinitions = 400'000;

struct HashOfBytes {
  template <typename Key>
  size_t operator()(const Key& key) const noexcept {
    static_assert(std::has_unique_object_representations_v<Key>);
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(&key), sizeof key});
  }
};

struct LoadedModule {
  AddressRange range;
  uintptr_t bias = 0;
  std::string path;
  std::string build_id;
  uint32_t id = 0;
  bool is_torch_allocator = false;
  bool is_nccl = false;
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
    const bool had_room = has_room_;
    has_room_ = definitions_ < kMaxDefinitions && trace::records_have_room();
    if (had_room && !has_room_ && trace::is_open()) {
      trace::note("the job has too many different call stacks, so later ones were not recorded");
    }
    complete_ = true;

    Captured captured;
    record::Stack stack = {.api = string_id(site.api),
                           .backward = site.backward,
                           .autograd_node = string_id(site.autograd_node),
                           .thread_origin = site.thread_origin,
                           .operator_name = string_id(site.operator_name)};
    for (auto frame = site.python.rbegin(); frame != site.python.rend(); ++frame) {
      stack.python = id_of(frames_, {.caller = stack.python,
                                     .file = string_id(frame->file),
                                     .function = string_id(frame->function),
                                     .line = frame->line});
    }
    for (auto address = site.native.rbegin(); address != site.native.rend(); ++address) {
      const LoadedModule& module = module_at(*address);
      captured.in_torch_allocator |= module.is_torch_allocator;
      captured.in_nccl |= module.is_nccl;
      stack.native =
          id_of(frames_, {.caller = stack.native,
                          .module = module.id,
                          .address = reinterpret_cast<uintptr_t>(*address) - module.bias});
    }
    if (complete_) captured.id = id_of(stack_ids_, stack);
    if (captured.id > stacks_.size()) {
      stacks_.push_back(stack);
      const python::Frame* top = site.python.empty() ? nullptr : &site.python.front();
      lines_.push_back(top != nullptr ? uint64_t{string_id(top->file)} << 32 | top->line : 0);
    }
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
    return lost_any;
  }

 private:
  template <typename Key>
  using Ids = std::unordered_map<Key, uint32_t, HashOfBytes>;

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

  template <typename Key>
  uint32_t id_of(Ids<Key>& ids, const Key& key) {
    return id_of(ids, key, [&](uint32_t id) { return record::encode(id, key); });
  }

  uint32_t string_id(const std::string& text) {
    return id_of(strings_, text,
                 [&](uint32_t id) { return record::encode(record::String{id, text}); });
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
               frameworks::is_nccl(module.file_name())};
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
  Ids<record::Frame> frames_;
  Ids<record::Stack> stack_ids_;
  std::vector<record::Stack> stacks_;
  std::vector<LoadedModule> modules_;
  const LoadedModule no_module_ = {};
  std::string log_;  // Every definition, each after its size.
  size_t published_ = 0;
  size_t definitions_ = 0;
  bool has_room_ = true;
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
