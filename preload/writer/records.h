// The records of proto/trace.proto, which says what each field means, and their encoders.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/caveat.h"
#include "proto/census.h"
#include "proto/identity.h"
#include "proto/tensors.h"

namespace vramtrace::preload::record {

struct Fact {
  std::string_view name;
  std::string_view value;
};

struct Gpu {
  uint32_t device = 0;
  std::optional<uint32_t> index;
  std::string uuid;
  std::string name;
  uint64_t total_bytes = 0;
  bool integrated = false;
};

struct String {
  uint32_t id = 0;
  std::string_view text;
  uint64_t unix_ns = 0;
};

struct Module {
  uint32_t id = 0;
  std::string_view path;
  std::string_view build_id;
};

// Frames and stacks are their own keys in the stack table, so their ids are kept apart.
struct Frame {
  uint32_t caller = 0;
  uint32_t file = 0;
  uint32_t function = 0;
  uint32_t line = 0;
  uint64_t module = 0;
  uint64_t address = 0;

  bool operator==(const Frame&) const = default;
};

struct Stack {
  uint32_t python = 0;
  uint32_t native = 0;
  uint32_t api = 0;
  uint32_t backward = 0;
  uint32_t autograd_node = 0;
  uint32_t thread_origin = 0;
  uint32_t operator_name = 0;

  bool operator==(const Stack&) const = default;
};

struct Init {
  uint64_t time = 0;
  uint32_t stack = 0;
  int32_t result = 0;
  uint32_t ancestor_init = 0;
  uint32_t fork = 0;
};

struct Context {
  enum class Size : uint32_t { kUnknown = 0, kMeasured = 1, kEstimated = 2 };
  struct Choice {
    uint32_t device = 0;
    uint32_t stack = 0;
    uint64_t time = 0;
  };

  uint32_t id = 0;
  uint32_t device = 0;
  uint64_t time = 0;
  uint32_t thread = 0;
  uint32_t stack = 0;
  bool primary = false;
  bool discovered = false;
  Size size = Size::kUnknown;
  uint64_t bytes = 0;
  std::optional<Choice> last_choice;
  bool choices_visible = false;
  std::optional<std::string> visible_devices;
  bool seen_by_cupti = false;
};

struct Failure {
  struct Holder {
    uint32_t pid = 0;
    uint64_t bytes = 0;
  };

  uint32_t id = 0;
  std::optional<uint64_t> device_used_bytes;
  std::optional<uint64_t> process_bytes;
  std::vector<Holder> holders;
};

struct Sharing {
  enum class Kind : uint32_t { kPeerAccess = 0, kIpcImport = 1, kIpcExport = 2 };

  Kind kind = Kind::kPeerAccess;
  uint32_t device = 0;
  std::optional<uint32_t> peer_device;
  uint32_t stack = 0;
};

struct CellLine {
  std::string_view file;
  uint32_t line = 0;
  uint32_t number = 0;
  std::string_view text;
};

struct CompiledLine {
  std::string_view file;
  uint32_t line = 0;
  uint32_t stack = 0;
};

struct VisibleDevicesChange {
  uint32_t stack = 0;
};

struct Note {
  std::string_view text;
  bool recording_stopped = false;
  bool ring_in_memory = false;
};

// Each returns one pb::Record. Text is cut at the format's limit.
std::string encode(const Identity& process);
std::string encode(const Fact& fact);
std::string encode(const Gpu& gpu);
std::string encode(const String& string);
std::string encode(const Module& module);
std::string encode(uint32_t id, const Frame& frame);
std::string encode(uint32_t id, const Stack& stack);
std::string encode(uint32_t id, const Shape& shape);
std::string encode(uint32_t id, const Layer& layer);
std::string encode(const CompiledLine& line);
std::string encode(const Init& init);
std::string encode(const Context& context);
std::string encode(const Failure& failure);
std::string encode(const Sharing& sharing);
std::string encode(Caveat caveat, uint32_t stack);
std::string encode(const Census& census);
std::string encode(const Note& note);
std::string encode(const CellLine& cell);
std::string encode(const VisibleDevicesChange& change);

// Takes nothing from the heap, since _exit is called from signal handlers.
class EncodedExit {
 public:
  EncodedExit(uint64_t time, uint8_t status);
  std::string_view bytes() const { return {bytes_, size_}; }

 private:
  char bytes_[32];
  size_t size_;
};

// Builds a pb::Records.
void add_to_block(std::string& block, std::string_view record);
void end_block(std::string& block, uint64_t end_slot);

}  // namespace vramtrace::preload::record
