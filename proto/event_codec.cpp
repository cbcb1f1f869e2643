#include "proto/event_codec.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <protozero/varint.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <utility>

#include "proto/format.h"

namespace vramtrace {

namespace {

// The fields of pb::Events.
enum Field : protozero::pbf_tag_type {
  kEndSlot = 1,
  kCode,
  kTime,
  kThread,
  kStack,
  kAddress,
  kAmount,
  kDuration,
  kShape,
  kLayer,
};

// Format 1 had four bits for the op and four for the detail. Their high halves and the flags lie
// above its fields, so one reading serves both formats and the usual code stays one byte.
uint64_t code_of(const Event& event) {
  const auto op = static_cast<uint64_t>(event.op);
  const uint64_t detail = event.detail;
  return (op & 0xF) | (detail & 0xF) << 4 | uint64_t{event.device} << 8 | (op >> 4) << 16 |
         (detail >> 4) << 20 | uint64_t{event.flags} << 24;
}

// With no loop, whose length an address would keep mispredicting. It may write eight bytes.
[[gnu::always_inline]] inline char* put_varint(char* at, uint64_t value) {
  if (value < 0x80) {
    *at = static_cast<char>(value);
    return at + 1;
  }
  if (value >> 56 != 0) return at + protozero::add_varint_to_buffer(at, value);
  const int bytes = (static_cast<int>(std::bit_width(value)) + 6) / 7;
  // Opens a bit after every seven.
  value = (value & 0x000000000FFFFFFF) | (value & 0x00FFFFFFF0000000) << 4;
  value = (value & 0x00003FFF00003FFF) | (value & 0x0FFFC0000FFFC000) << 2;
  value = (value & 0x007F007F007F007F) | (value & 0x3F803F803F803F80) << 1;
  value |= 0x8080808080808080U >> (72 - 8 * bytes);
  std::memcpy(at, &value, sizeof value);
  return at + bytes;
}

// Reads a packed column one value at a time.
class Column {
 public:
  Column() = default;
  explicit Column(protozero::data_view data) : at_(data.data()), end_(data.data() + data.size()) {}

  uint64_t next() { return protozero::decode_varint(&at_, end_); }
  // For a column that may be absent.
  uint64_t next_or_zero() { return at_ != end_ ? next() : 0; }
  size_t count() const {
    return std::count_if(at_, end_, [](char byte) { return (byte & 0x80) == 0; });
  }

 private:
  const char* at_ = nullptr;
  const char* end_ = nullptr;
};

uint64_t decode(std::string_view message, std::vector<Event>& events) {
  uint64_t end_slot = 0;
  std::array<Column, kLayer + 1> columns;
  protozero::pbf_reader reader(message.data(), message.size());
  while (reader.next()) {
    if (reader.tag() == kEndSlot && reader.has_wire_type(protozero::pbf_wire_type::varint)) {
      end_slot = reader.get_uint64();
    } else if (reader.tag() < columns.size() &&
               reader.has_wire_type(protozero::pbf_wire_type::length_delimited)) {
      // Without NDEBUG, reading the value clears the tag.
      Column& column = columns[reader.tag()];
      column = Column(reader.get_view());
    } else {
      reader.skip();
    }
  }
  const size_t count = columns[kCode].count();
  if (count > format::kMaxEventsPerBlock) throw std::runtime_error("a block has too many events");
  events.resize(count);
  uint64_t time_us = 0;
  for (Event& event : events) {
    const uint64_t code = columns[kCode].next();
    const uint64_t stack = columns[kStack].next();
    const auto device = static_cast<uint8_t>(code >> 8);
    if (device >= format::kMaxDevices || stack > format::kMaxId) {
      throw std::runtime_error("an event's device or stack is out of range");
    }
    time_us += columns[kTime].next();
    event = {.time_ns = time_us * 1000,
             .address = columns[kAddress].next(),
             .amount = columns[kAmount].next(),
             .duration_us = static_cast<uint32_t>(columns[kDuration].next()),
             .stack = static_cast<uint32_t>(stack),
             .thread = static_cast<uint32_t>(columns[kThread].next()),
             .op = static_cast<Op>((code & 0xF) | (code >> 12 & 0xF0)),
             .detail = static_cast<uint8_t>((code >> 4 & 0xF) | (code >> 16 & 0xF0)),
             .device = device,
             .flags = static_cast<uint16_t>(code >> 24),
             .shape = static_cast<uint16_t>(columns[kShape].next_or_zero()),
             .layer = static_cast<uint32_t>(columns[kLayer].next_or_zero())};
  }
  return end_slot;
}

}  // namespace

void encode_events(std::span<const Event> events, uint64_t end_slot, std::string& message) {
  message.clear();
  protozero::pbf_writer writer(message);
  writer.add_uint64(kEndSlot, end_slot);

  const auto packed =
      std::make_unique_for_overwrite<char[]>(events.size() * protozero::max_varint_length);
  const auto add_column = [&](Field field, auto value_of) {
    char* end = packed.get();
    for (const Event& event : events) end = put_varint(end, value_of(event));
    writer.add_bytes(field, packed.get(), end - packed.get());
  };
  add_column(kCode, code_of);
  add_column(kTime, [previous = uint64_t{0}](const Event& event) mutable {
    const uint64_t now = event.time_ns / 1000;
    return now - std::exchange(previous, now);
  });
  add_column(kThread, [](const Event& event) { return event.thread; });
  add_column(kStack, [](const Event& event) { return event.stack; });
  add_column(kAddress, [](const Event& event) { return event.address; });
  add_column(kAmount, [](const Event& event) { return event.amount; });
  add_column(kDuration, [](const Event& event) { return event.duration_us; });
  add_column(kShape, [](const Event& event) { return event.shape; });
  add_column(kLayer, [](const Event& event) { return event.layer; });
}

uint64_t decode_events(std::string_view message, std::vector<Event>& events) {
  try {
    return decode(message, events);
  } catch (const protozero::exception& error) {
    throw std::runtime_error(std::string("a block of events is malformed: ") + error.what());
  }
}

}  // namespace vramtrace
