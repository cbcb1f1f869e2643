#include "analyzer/trace/records.h"

#include <protozero/pbf_reader.hpp>

#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include <utility>

#include "analyzer/base/strings.h"
#include "proto/format.h"
#include "proto/secrets.h"
#include "proto/trace.pb.h"

namespace vramtrace::trace {

namespace {

constexpr size_t kMaxRecordBytes = size_t{4} << 20;
constexpr size_t kMaxWeight = size_t{512} << 20;
constexpr size_t kWeightOfRecord = 128;

uint16_t checked_device(uint32_t device) {
  if (device >= format::kMaxDevices) throw std::runtime_error("a record's device is out of range");
  return device;
}

template <typename Value>
std::optional<Value> value_if(bool present, Value value) {
  return present ? std::optional(std::move(value)) : std::nullopt;
}

Identity convert(const pb::Process& process) {
  Identity identity{.run_id = printable(process.run_id()),
                    .host = printable(process.host()),
                    .pid = process.pid(),
                    .parent_pid = process.parent_pid(),
                    .start_unix_ns = process.start_unix_ns(),
                    .directory = printable(process.directory()),
                    .simulated = process.simulated(),
                    .native_tensor_stacks = process.native_tensor_stacks(),
                    .max_size = process.max_size(),
                    .exec_unix_ns = process.exec_unix_ns() != 0 ? process.exec_unix_ns()
                                                                : process.start_unix_ns()};
  // An earlier release masked less.
  for (const std::string& word : mask_secrets({process.command().begin(), process.command().end()}))
    identity.command.push_back(printable(word));
  return identity;
}

Context convert(const pb::Context& context) {
  const pb::Context::Choice& choice = context.last_choice();
  return {.device = checked_device(context.device()),
          .time_ns = context.time(),
          .thread = context.thread(),
          .stack = context.stack(),
          .primary = context.primary(),
          .discovered = context.discovered(),
          .bytes = value_if(context.size() != pb::Context::UNKNOWN, context.bytes()),
          .estimated = context.size() == pb::Context::ESTIMATED,
          .last_choice = value_if(context.has_last_choice(),
                                  Choice{choice.device(), choice.stack(), choice.time()}),
          .choices_visible = context.choices_visible(),
          .visible_devices =
              value_if(context.has_visible_devices(), printable(context.visible_devices())),
          .seen_by_cupti = context.seen_by_cupti()};
}

Failure convert(const pb::Failure& failure) {
  Failure converted{value_if(failure.has_device_used_bytes(), failure.device_used_bytes()),
                    value_if(failure.has_process_bytes(), failure.process_bytes())};
  for (const auto& totals : failure.holders())
    converted.bytes_by_pid[totals.pid()] += totals.bytes();
  return converted;
}

std::vector<Census::Holding> convert(
    const google::protobuf::RepeatedPtrField<pb::Census::Holding>& holdings) {
  std::vector<Census::Holding> converted;
  for (const pb::Census::Holding& one : holdings) {
    converted.push_back({one.stack(), one.device(), one.bytes(),
                         std::max<uint64_t>(one.blocks(), 1), one.old_bytes(), one.used_bytes()});
  }
  return converted;
}

// A later release may add values.
template <typename Enum>
Enum known_or(uint32_t value, Enum last, Enum other) {
  return value <= static_cast<uint32_t>(last) ? static_cast<Enum>(value) : other;
}

void add_census(Records& records, const pb::Census& message) {
  if (message.ByteSizeLong() > format::kMaxCensusBytes)
    throw std::runtime_error("a census is over the size limit");
  Census census{
      .time_ns = message.time(),
      .step = message.step(),
      .reason = known_or(message.reason(), Census::Reason::kExit, Census::Reason::kGrowth),
      .pause_ns = message.pause(),
      .out_of_time = message.out_of_time(),
      .not_found = convert(message.not_found())};
  std::vector<size_t> depths = {0};
  for (const pb::Census::Node& node : message.nodes()) {
    if (node.parent() >= depths.size() || depths[node.parent()] == format::kMaxPathSteps)
      throw std::runtime_error("a census is malformed");
    depths.push_back(depths[node.parent()] + 1);
    census.nodes.push_back({node.parent(),
                            known_or(node.link(), Census::Link::kContext, Census::Link::kInside),
                            printable(node.name()), printable(node.type()),
                            known_or(node.sort(), Census::Sort::kTraceback, Census::Sort::kOther),
                            printable(node.scope()), printable(node.file()), node.objects(),
                            node.closes_cycle(), convert(node.holdings()), node.items()});
    records.weight += sizeof(Census::Node) + node.holdings_size() * sizeof(Census::Holding);
  }
  for (const pb::Census::Optimizer& one : message.optimizers())
    census.optimizers.push_back({printable(one.type()), one.uses_foreach()});
  records.weight += census.optimizers.size() * sizeof(Census::Optimizer);
  records.weight += census.not_found.size() * sizeof(Census::Holding);
  records.censuses.push_back(std::move(census));
}

// A frame or a stack can only point at one that came before it, which rules out cycles.
void add_frame(Records& records, const pb::Frame& frame) {
  const uint32_t outer_depth = records.frames[frame.caller()].depth;
  if (outer_depth >= format::kMaxStackDepth) throw std::runtime_error("a stack is too deep");
  records.frames.define(frame.id(), {.caller = outer_depth > 0 ? frame.caller() : 0,
                                     .file = frame.file(),
                                     .function = frame.function(),
                                     .line = frame.line(),
                                     .module = frame.module(),
                                     .depth = outer_depth + 1,
                                     .address = frame.address()});
}

void add_stack(Records& records, const pb::Stack& stack) {
  const auto earlier = [&](uint32_t id) { return records.stacks.has(id) ? id : 0; };
  records.stacks.define(stack.id(), {.python = stack.python(),
                                     .native = stack.native(),
                                     .api = stack.api(),
                                     .backward = earlier(stack.backward()),
                                     .autograd_node = stack.autograd_node(),
                                     .thread_origin = earlier(stack.thread_origin()),
                                     .operator_name = stack.operator_name()});
}

void add_record(Records& records, const pb::Record& record) {
  switch (record.kind_case()) {
    case pb::Record::kProcess:
      if (!records.identity) records.identity = convert(record.process());
      break;
    case pb::Record::kFact:
      records.facts[printable(record.fact().name())] = printable(record.fact().value());
      break;
    case pb::Record::kGpu: {
      const pb::Gpu& gpu = record.gpu();
      records.gpus[checked_device(gpu.device())] = {value_if(gpu.has_index(), gpu.index()),
                                                    printable(gpu.uuid()), printable(gpu.name()),
                                                    gpu.total_bytes(), gpu.integrated()};
      break;
    }
    case pb::Record::kString:
      records.strings.define(record.string().id(), printable(record.string().text()));
      if (const uint64_t time = record.string().unix_ns(); time != 0)
        records.first_runs.emplace(records.strings[record.string().id()], time);
      break;
    case pb::Record::kModule:
      records.modules.define(record.module().id(),
                             {printable(record.module().path()), record.module().build_id()});
      break;
    case pb::Record::kFrame:
      add_frame(records, record.frame());
      break;
    case pb::Record::kStack:
      add_stack(records, record.stack());
      break;
    case pb::Record::kInit: {
      const pb::Init& init = record.init();
      records.inits.push_back(
          {init.time(), init.stack(), init.result(), init.ancestor_init(), init.fork()});
      break;
    }
    case pb::Record::kContext:
      records.contexts.push_back(convert(record.context()));
      break;
    case pb::Record::kFailure:
      records.failures.replace(record.failure().id(), convert(record.failure()));
      break;
    case pb::Record::kSharing: {
      const pb::Sharing& sharing = record.sharing();
      records.sharings.push_back({static_cast<Sharing::Kind>(sharing.kind()), sharing.device(),
                                  value_if(sharing.has_peer_device(), sharing.peer_device()),
                                  sharing.stack()});
      break;
    }
    case pb::Record::kCaveat:
      records.caveats[static_cast<Caveat>(record.caveat().kind())].push_back(
          record.caveat().stack());
      break;
    case pb::Record::kNote:
      records.notes.push_back(printable(record.note().text()));
      records.recording_stopped |= record.note().recording_stopped();
      records.ring_in_memory |= record.note().ring_in_memory();
      break;
    case pb::Record::kExit:
      records.exit = {record.exit().time(), record.exit().status()};
      break;
    case pb::Record::kCellLine: {
      const pb::CellLine& line = record.cell_line();
      Cell& cell = records.cells[printable(line.file())];
      cell.number = line.number();
      cell.lines[line.line()] = printable(mask_secrets_in_code(trim(line.text())));
      break;
    }
    case pb::Record::kVisibleDevicesChange:
      records.visible_devices_change = record.visible_devices_change().stack();
      break;
    case pb::Record::kCensus:
      add_census(records, record.census());
      break;
    case pb::Record::kShape: {
      const auto& sizes = record.shape().sizes();
      if (std::cmp_greater(sizes.size(), Shape::kMostSizes))
        throw std::runtime_error("a shape has too many sizes");
      records.shapes.define(record.shape().id(),
                            {record.shape().dtype(), {sizes.begin(), sizes.end()}});
      break;
    }
    case pb::Record::kLayer: {
      const pb::Layer& layer = record.layer();
      records.layers.replace(layer.id(),
                             {printable(layer.type()), layer.parent(), printable(layer.name()),
                              layer.place(), layer.weight_bytes(), layer.outputs()});
      break;
    }
    case pb::Record::kCompiledLine: {
      const pb::CompiledLine& line = record.compiled_line();
      records.compiled_lines[{printable(line.file()), line.line()}] = line.stack();
      break;
    }
    case pb::Record::KIND_NOT_SET:  // A kind from a later release of the same format.
      break;
  }
}

}  // namespace

void Records::add(std::string_view message) {
  weight += message.size() + kWeightOfRecord;
  if (message.size() > kMaxRecordBytes || weight > kMaxWeight) {
    throw std::runtime_error("its records are over the size limit");
  }
  pb::Record record;
  if (!record.ParseFromArray(message.data(), static_cast<int>(message.size()))) {
    throw std::runtime_error("a record is malformed");
  }
  add_record(*this, record);
}

// One record at a time: parsed whole, a block of tiny records would take many times its size.
uint64_t Records::add_block(std::string_view message) {
  using protozero::pbf_wire_type;
  uint64_t end_slot = 0;
  try {
    protozero::pbf_reader reader(message.data(), message.size());
    while (reader.next()) {
      switch (reader.tag_and_type()) {
        case protozero::tag_and_type(pb::Records::kRecordsFieldNumber,
                                     pbf_wire_type::length_delimited): {
          const protozero::data_view record = reader.get_view();
          add({record.data(), record.size()});
          break;
        }
        case protozero::tag_and_type(pb::Records::kEndSlotFieldNumber, pbf_wire_type::varint):
          end_slot = reader.get_uint64();
          break;
        default:
          reader.skip();
      }
    }
  } catch (const protozero::exception&) {
    throw std::runtime_error("a block of records is malformed");
  }
  return end_slot;
}

std::string Records::path_of(const std::string& file) const {
  return (std::filesystem::path(identity->directory) / file).lexically_normal();
}

std::optional<std::string> Records::fact(const std::string& name) const {
  const auto found = facts.find(name);
  return found != facts.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace vramtrace::trace
