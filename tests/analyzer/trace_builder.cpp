#include "tests/analyzer/trace_builder.h"

#include <cstring>
#include <fstream>
#include <map>
#include <span>

#include "proto/event_codec.h"
#include "proto/framing.h"
#include "proto/ledger.h"
#include "proto/ring.h"
#include "proto/trace.pb.h"

namespace vramtrace::test {

namespace {

constexpr size_t kEventsPerBlock = 64;

void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

// Like a real ring, it still has events that were written out already.
std::string ring_of(const std::vector<Event>& events) {
  const ring::Header header{.slots = 2 * kEventsPerBlock};
  std::vector<ring::Slot> slots(header.slots);
  for (size_t number = 0; number < events.size(); ++number) {
    ring::Slot& slot = slots[number % slots.size()];
    slot.stamp = ring::stamp(number, ring::Content::kEvent);
    std::memcpy(slot.payload.data(), &events[number], sizeof(Event));
    slot.checksum = ring::checksum(slot.stamp, slot.payload);
  }
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
  return bytes.append(reinterpret_cast<const char*>(slots.data()), slots.size() * sizeof slots[0]);
}

}  // namespace

struct TraceBuilder::Parts {
  // Equal definitions share an id.
  template <typename Definition>
  uint32_t define(Definition definition, Definition* (pb::Record::*field)()) {
    const auto [known, is_new] =
        ids.try_emplace(definition.GetTypeName() + definition.SerializeAsString(), ids.size() + 1);
    definition.set_id(known->second);
    if (is_new) *(records.add_records()->*field)() = definition;
    return known->second;
  }

  uint32_t string(const std::string& text) {
    pb::String string;
    string.set_text(text);
    return text.empty() ? 0 : define(string, &pb::Record::mutable_string);
  }

  void fact(const std::string& name, const std::string& value) {
    pb::Fact& fact = *records.add_records()->mutable_fact();
    fact.set_name(name);
    fact.set_value(value);
  }

  uint64_t now_ns() const { return (events.empty() ? 0 : events.back().time_ns) + tick_ns; }

  uint32_t pid = 0;
  uint64_t tick_ns = 1'000'000;
  std::optional<std::string> visible_devices;
  pb::Records records;
  std::map<std::string, uint32_t> ids;
  std::vector<Event> events;
  std::vector<size_t> segment_starts = {0};
};

TraceBuilder::TraceBuilder(uint32_t pid, const std::string& host)
    : parts_(std::make_unique<Parts>()) {
  parts_->pid = pid;
  pb::Process& process = *parts_->records.add_records()->mutable_process();
  process.set_host(host);
  process.set_pid(pid);
  process.set_directory("/job");
  parts_->fact("pytorch", "2.10");
  for (uint32_t device = 0; device < 2; ++device) {
    pb::Gpu& gpu = *parts_->records.add_records()->mutable_gpu();
    gpu.set_device(device);
    gpu.set_index(device);
    gpu.set_uuid(std::string("GPU-") + std::to_string(device));
    gpu.set_total_bytes(16384 * kMiB);
  }
}

TraceBuilder::~TraceBuilder() = default;

void TraceBuilder::set_rank(uint32_t rank) {
  parts_->fact("env:RANK", std::to_string(rank));
  parts_->fact("env:LOCAL_RANK", std::to_string(rank % 2));
}

void TraceBuilder::set_fact(const std::string& name, const std::string& value) {
  parts_->fact(name, value);
}

void TraceBuilder::add_record(const std::string& record) {
  parts_->records.add_records()->ParseFromString(record);
}

uint32_t TraceBuilder::stack(const StackSpec& spec) {
  pb::Stack stack;
  for (auto at = spec.python.rbegin(); at != spec.python.rend(); ++at) {
    pb::Frame frame;
    frame.set_caller(stack.python());
    frame.set_file(parts_->string(at->file));
    frame.set_function(parts_->string(at->function));
    frame.set_line(at->line);
    stack.set_python(parts_->define(frame, &pb::Record::mutable_frame));
  }
  for (auto at = spec.native.rbegin(); at != spec.native.rend(); ++at) {
    pb::Module module;
    module.set_path(at->path);
    module.set_build_id(at->build_id);
    pb::Frame frame;
    frame.set_caller(stack.native());
    frame.set_module(parts_->define(module, &pb::Record::mutable_module));
    frame.set_address(at->address);
    stack.set_native(parts_->define(frame, &pb::Record::mutable_frame));
  }
  stack.set_api(parts_->string(spec.api));
  stack.set_operator_name(parts_->string(spec.operator_name));
  stack.set_backward(spec.backward);
  stack.set_thread_origin(spec.thread_origin);
  return parts_->define(stack, &pb::Record::mutable_stack);
}

uint32_t TraceBuilder::model_call(uint32_t number, const std::vector<PythonFrame>& inner) {
  StackSpec spec{inner};
  spec.python.push_back({kPackages + "torch/nn/modules/module.py", 1750, "_call_impl"});
  spec.python.push_back({"/job/train.py", number});
  return stack(spec);
}

void TraceBuilder::add(Event event) {
  event.time_ns = parts_->now_ns();
  event.flags |= flags;
  parts_->events.push_back(event);
}

void TraceBuilder::call_model(uint32_t number, uint64_t instance) {
  add({.address = instance,
       .stack = model_call(number, {}),
       .op = Op::kMark,
       .detail = detail_of(Mark::kModelCall)});
}

void TraceBuilder::backward(uint32_t number) {
  add({.stack = line(number), .op = Op::kMark, .detail = detail_of(Mark::kBackward)});
  temporary(stack({.backward = line(number)}));
  add({.stack = line(number), .op = Op::kMark, .detail = detail_of(Mark::kBackwardEnd)});
}

void TraceBuilder::mark_scope(Mark mark, const std::string& name) {
  add({.amount = parts_->string(name), .op = Op::kMark, .detail = detail_of(mark)});
}

void TraceBuilder::slow_down(uint64_t factor) { parts_->tick_ns *= factor; }

void TraceBuilder::open_context(uint16_t device, uint32_t stack) {
  pb::Context& context = *parts_->records.add_records()->mutable_context();
  context.set_device(device);
  context.set_time(parts_->now_ns());
  context.set_stack(stack);
  context.set_size(pb::Context::MEASURED);
  context.set_bytes(343 * kMiB);
  context.set_choices_visible(true);
  if (parts_->visible_devices) context.set_visible_devices(*parts_->visible_devices);
  add({.amount = context.bytes(), .stack = stack, .op = Op::kContextOpen, .device = device});
}

Event TraceBuilder::allocate(uint32_t stack, uint64_t bytes, uint16_t device, Memory memory) {
  const Event block{.address = parts_->now_ns() << 12,
                    .amount = bytes,
                    .stack = stack,
                    .detail = detail_of(memory),
                    .device = device};
  add(block);
  return block;
}

void TraceBuilder::free(Event block, uint32_t stack) {
  block.op = Op::kFree;
  block.stack = stack;
  add(block);
}

void TraceBuilder::work(uint32_t stack, uint16_t device, int times, Work kind) {
  const Op op = kind == Work::kSync ? Op::kWait : Op::kUse;
  while (times-- > 0) add({.stack = stack, .op = op, .detail = detail_of(kind), .device = device});
}

void TraceBuilder::fail(uint32_t stack, uint64_t bytes, Memory memory,
                        const std::map<uint32_t, uint64_t>& others) {
  Ledger ledger;
  for (const Event& event : parts_->events) ledger.apply(event);
  pb::Failure& failure = *parts_->records.add_records()->mutable_failure();
  failure.set_id(parts_->events.size() + 1);
  failure.set_process_bytes(ledger.state().devices[0].now.total());
  failure.set_device_used_bytes(failure.process_bytes());
  for (const auto& [pid, held] : others) {
    pb::Failure::Holder& holder = *failure.add_holders();
    holder.set_pid(pid);
    holder.set_bytes(held);
    failure.set_device_used_bytes(failure.device_used_bytes() + held);
  }
  add({.address = failure.id(),
       .amount = bytes,
       .stack = stack,
       .op = Op::kFail,
       .detail = detail_of(memory)});
}

void TraceBuilder::start_cuda(uint32_t stack, uint32_t ancestor) {
  pb::Init& init = *parts_->records.add_records()->mutable_init();
  init.set_stack(stack);
  init.set_ancestor_init(ancestor);
  init.set_result(ancestor != 0 ? 3 : 0);
}

void TraceBuilder::change_visible_devices(const std::string& list) {
  parts_->visible_devices = list;
  parts_->fact("exit-env:CUDA_VISIBLE_DEVICES", list);
}

void TraceBuilder::start_segment() { parts_->segment_starts.push_back(parts_->events.size()); }

std::filesystem::path TraceBuilder::write(const std::filesystem::path& trace, Ending ending) {
  std::filesystem::path folder = trace / std::to_string(parts_->pid);
  create_directories(folder);
  std::vector<Event>& events = parts_->events;
  if (ending == Ending::kKill) {
    write_file(folder / format::kRingFile, ring_of(events));
    events.resize(events.size() - std::min(events.size(), kEventsPerBlock / 2));
  } else {
    add({.op = Op::kShutdown});
    parts_->records.add_records()->mutable_exit()->set_status(ending == Ending::kCrash ? 1 : 0);
  }
  BlockEncoder encoder;
  std::string bytes = file_header();
  encoder.append(BlockKind::kRecords, parts_->records.SerializeAsString(), bytes);
  write_file(folder / format::kRecordsFile, bytes);

  Ledger ledger;
  std::vector<size_t> bounds = parts_->segment_starts;
  bounds.push_back(events.size());
  for (size_t segment = 1; segment < bounds.size(); ++segment) {
    bytes = file_header();
    encoder.append(BlockKind::kCheckpoint, ledger.checkpoint(), bytes);
    for (size_t at = bounds[segment - 1]; at < bounds[segment]; at += kEventsPerBlock) {
      const auto block =
          std::span(events).subspan(at, std::min(kEventsPerBlock, bounds[segment] - at));
      for (const Event& event : block) ledger.apply(event);
      std::string message;
      encode_events(block, at + block.size(), message);
      encoder.append(BlockKind::kEvents, message, bytes);
    }
    write_file(folder / (std::string(format::kSegmentPrefix) + std::to_string(segment)), bytes);
  }
  return folder;
}

}  // namespace vramtrace::test
