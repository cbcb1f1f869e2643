// A process's records as plain values. proto/trace.proto gives the meaning of each field.
//
// All text is printable, devices are within format.h's limit, and no chain of frames or stacks has
// a cycle. An id may still name nothing, in a live or damaged trace: it then reads as an empty
// value.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "proto/caveat.h"
#include "proto/census.h"
#include "proto/identity.h"
#include "proto/tensors.h"

namespace vramtrace::trace {

struct Gpu {
  std::optional<uint32_t> index;
  std::string uuid;
  std::string name;
  uint64_t total_bytes = 0;
  bool is_integrated = false;
};

struct Module {
  std::string path;
  std::string build_id;  // Raw bytes.

  auto operator<=>(const Module&) const = default;
};

struct Frame {
  uint32_t caller = 0;
  uint32_t file = 0;
  uint32_t function = 0;
  uint32_t line = 0;
  uint32_t module = 0;
  uint32_t depth = 0;  // 1 for the outermost frame.
  uint64_t address = 0;

  bool is_python() const { return file != 0; }
};

struct Stack {
  uint32_t python = 0;
  uint32_t native = 0;
  uint32_t api = 0;
  uint32_t backward = 0;
  uint32_t autograd_node = 0;
  uint32_t thread_origin = 0;
  uint32_t operator_name = 0;
};

struct Init {
  uint64_t time_ns = 0;
  uint32_t stack = 0;
  int32_t result = 0;
  uint32_t ancestor_init = 0;
  uint32_t fork = 0;
};

struct Choice {
  uint32_t device = 0;
  uint32_t stack = 0;
  uint64_t time_ns = 0;
};

struct Context {
  uint16_t device = 0;
  uint64_t time_ns = 0;
  uint32_t thread = 0;
  uint32_t stack = 0;
  bool primary = false;
  bool discovered = false;
  std::optional<uint64_t> bytes;
  bool estimated = false;
  std::optional<Choice> last_choice;
  bool choices_visible = false;
  std::optional<std::string> visible_devices;
  bool seen_by_cupti = false;
};

struct Failure {
  std::optional<uint64_t> device_used_bytes;
  std::optional<uint64_t> process_bytes;
  std::map<uint32_t, uint64_t> bytes_by_pid;
};

struct Sharing {
  enum class Kind { kPeerAccess, kIpcImport, kIpcExport };

  Kind kind = Kind::kPeerAccess;
  uint32_t device = 0;
  std::optional<uint32_t> peer_device;
  uint32_t stack = 0;
};

struct Cell {
  uint32_t number = 0;
  std::map<uint32_t, std::string> lines;
};

struct Exit {
  uint64_t time_ns = 0;
  int32_t status = 0;
};

// Definitions by id.
template <typename Value>
class Table {
 public:
  const Value& operator[](uint64_t id) const {
    static const Value kNothing{};
    const auto found = values_.find(id);
    return found != values_.end() ? found->second : kNothing;
  }
  bool has(uint64_t id) const { return values_.contains(id); }
  // The first definition of an id stands.
  void define(uint32_t id, Value value) {
    if (id != 0) values_.emplace(id, std::move(value));
  }
  void replace(uint32_t id, Value value) {
    if (id != 0) values_[id] = std::move(value);
  }
  auto begin() const { return values_.begin(); }
  auto end() const { return values_.end(); }

 private:
  std::unordered_map<uint64_t, Value> values_;
};

struct Records {
  // Adds a pb::Record. Throws std::runtime_error when it is malformed or past a limit.
  void add(std::string_view message);
  // Adds a pb::Records likewise, and returns its end slot.
  uint64_t add_block(std::string_view message);

  std::optional<std::string> fact(const std::string& name) const;
  // The absolute path of a frame's file.
  std::string path_of(const std::string& file) const;

  std::optional<Identity> identity;
  std::map<std::string, std::string> facts;
  std::map<uint16_t, Gpu> gpus;  // By ordinal.
  Table<std::string> strings;
  std::map<std::string, uint64_t> first_runs;  // By a frame's file, in Unix time.
  Table<Module> modules;
  Table<Frame> frames;
  Table<Stack> stacks;
  Table<Failure> failures;
  Table<Shape> shapes;
  Table<Layer> layers;  // Their parents may form a cycle.
  // By a generated file and a line of it, the stack of the source.
  std::map<std::pair<std::string, uint32_t>, uint32_t> compiled_lines;
  std::map<std::string, Cell> cells;  // By the file name that frames give.
  std::vector<Init> inits;
  std::vector<Context> contexts;
  std::vector<Sharing> sharings;
  std::map<Caveat, std::vector<uint32_t>> caveats;  // The stacks of each kind, oldest first.
  std::vector<Census> censuses;         // Oldest first. A path has at most format::kMaxPathSteps.
  uint32_t visible_devices_change = 0;  // The stack of the latest.
  std::vector<std::string> notes;
  bool recording_stopped = false;
  bool ring_in_memory = false;
  std::optional<Exit> exit;
  size_t weight = 0;  // Roughly, the bytes of memory that all this takes.
};

}  // namespace vramtrace::trace
