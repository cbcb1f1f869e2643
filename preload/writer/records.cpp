#include "preload/writer/records.h"

#include <protozero/pbf_writer.hpp>
#include <protozero/varint.hpp>

#include <type_traits>

#include "proto/format.h"

namespace vramtrace::preload::record {

namespace {

// The fields of pb::Record.
enum Kind : protozero::pbf_tag_type {
  kProcess = 1,
  kFact,
  kGpu,
  kString,
  kModule,
  kFrame,
  kStack,
  kInit,
  kContext,
  kFailure,
  kSharing,
  kNote,
  kExit,
  kCellLine,
  kVisibleDevicesChange,
  kCensus,
  kShape,
  kLayer,
  kCompiledLine,
  kCaveat,
};

// Writes a message whose fields are numbered 1, 2, 3... in the order given.
class Fields {
 public:
  template <typename... Values>
  static std::string of(const Values&... values) {
    std::string message;
    Fields fields(message);
    ((++fields.number_, fields.add(values, false)), ...);
    return message;
  }

 private:
  explicit Fields(std::string& message) : writer_(message) {}

  template <typename Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
  void add(Number value, bool even_if_zero) {
    const auto bits = static_cast<uint64_t>(value);
    if (bits != 0 || even_if_zero) writer_.add_uint64(number_, bits);
  }
  void add(std::string_view text, bool even_if_empty) {
    text = text.substr(0, format::kMaxStringBytes);
    if (!text.empty() || even_if_empty) writer_.add_bytes(number_, text.data(), text.size());
  }
  void add(const Context::Choice& choice, bool /*always*/) {
    writer_.add_message(number_, of(choice.device, choice.stack, choice.time));
  }
  void add(const Failure::Holder& holder, bool /*always*/) {
    writer_.add_message(number_, of(holder.pid, holder.bytes));
  }
  void add(const Census::Holding& one, bool /*always*/) {
    writer_.add_message(
        number_, of(one.stack, one.device, one.bytes, one.blocks, one.old_bytes, one.used_bytes));
  }
  void add(const Census::Optimizer& one, bool /*always*/) {
    writer_.add_message(number_, of(one.type, one.uses_foreach));
  }
  void add(const Census::Node& node, bool /*always*/) {
    writer_.add_message(
        number_, of(node.parent, node.link, node.name, node.type, node.sort, node.scope, node.file,
                    node.objects, node.closes_cycle, node.holdings, node.items));
  }
  template <typename T>
  void add(const std::optional<T>& value, bool /*always*/) {
    if (value) add(*value, true);
  }
  template <typename T>
  void add(const std::vector<T>& values, bool /*always*/) {
    for (const T& value : values) add(value, true);
  }

  protozero::pbf_writer writer_;
  protozero::pbf_tag_type number_ = 0;
};

template <typename... Values>
std::string record_of(Kind kind, const Values&... values) {
  std::string record;
  protozero::pbf_writer(record).add_message(kind, Fields::of(values...));
  return record;
}

}  // namespace

std::string encode(const Identity& process) {
  return record_of(kProcess, process.run_id, process.host, process.pid, process.parent_pid,
                   process.start_unix_ns, process.command, process.directory, process.simulated,
                   process.native_tensor_stacks, process.max_size, process.exec_unix_ns);
}

std::string encode(const Fact& fact) { return record_of(kFact, fact.name, fact.value); }

std::string encode(const Gpu& gpu) {
  return record_of(kGpu, gpu.device, gpu.index, gpu.uuid, gpu.name, gpu.total_bytes,
                   gpu.integrated);
}

std::string encode(const String& string) {
  return record_of(kString, string.id, string.text, string.unix_ns);
}

std::string encode(const Module& module) {
  return record_of(kModule, module.id, module.path, module.build_id);
}

std::string encode(uint32_t id, const Frame& frame) {
  return record_of(kFrame, id, frame.caller, frame.file, frame.function, frame.line, frame.module,
                   frame.address);
}

std::string encode(uint32_t id, const Stack& stack) {
  return record_of(kStack, id, stack.python, stack.native, stack.api, stack.backward,
                   stack.autograd_node, stack.thread_origin, stack.operator_name);
}

std::string encode(uint32_t id, const Shape& shape) {
  return record_of(kShape, id, shape.dtype, shape.sizes);
}

std::string encode(uint32_t id, const Layer& layer) {
  return record_of(kLayer, id, layer.type, layer.parent, layer.name, layer.place,
                   layer.weight_bytes, layer.outputs);
}

std::string encode(const CompiledLine& line) {
  return record_of(kCompiledLine, line.file, line.line, line.stack);
}

std::string encode(const VisibleDevicesChange& change) {
  return record_of(kVisibleDevicesChange, change.stack);
}

std::string encode(const Init& init) {
  return record_of(kInit, init.time, init.stack, init.result, init.ancestor_init, init.fork);
}

std::string encode(const Context& context) {
  return record_of(kContext, context.id, context.device, context.time, context.thread,
                   context.stack, context.primary, context.discovered, context.size, context.bytes,
                   context.last_choice, context.choices_visible, context.visible_devices,
                   context.seen_by_cupti);
}

std::string encode(const Failure& failure) {
  return record_of(kFailure, failure.id, failure.device_used_bytes, failure.process_bytes,
                   failure.holders);
}

std::string encode(const Sharing& sharing) {
  return record_of(kSharing, sharing.kind, sharing.device, sharing.peer_device, sharing.stack);
}

std::string encode(Caveat caveat, uint32_t stack) { return record_of(kCaveat, caveat, stack); }

std::string encode(const Census& census) {
  return record_of(kCensus, census.time_ns, census.step, census.reason, census.pause_ns,
                   census.out_of_time, census.nodes, census.not_found, census.optimizers);
}

std::string encode(const Note& note) {
  return record_of(kNote, note.text, note.recording_stopped, note.ring_in_memory);
}

std::string encode(const CellLine& cell) {
  return record_of(kCellLine, cell.file, cell.line, cell.number, cell.text);
}

EncodedExit::EncodedExit(uint64_t time, uint8_t status) {
  constexpr char kVarint = 0;
  constexpr char kMessage = 2;
  char* end = bytes_ + 2;
  *end++ = 1 << 3 | kVarint;
  end += protozero::add_varint_to_buffer(end, time);
  *end++ = 2 << 3 | kVarint;
  end += protozero::add_varint_to_buffer(end, status);
  size_ = end - bytes_;
  bytes_[0] = kExit << 3 | kMessage;
  bytes_[1] = static_cast<char>(size_ - 2);
}

void add_to_block(std::string& block, std::string_view record) {
  protozero::pbf_writer(block).add_message(1, record.data(), record.size());
}

void end_block(std::string& block, uint64_t end_slot) {
  protozero::pbf_writer(block).add_uint64(2, end_slot);
}

}  // namespace vramtrace::preload::record
