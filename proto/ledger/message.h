// Writes and reads, as protobuf messages, structs that list their `fields` (see state.h).
#pragma once

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "proto/ledger/state.h"

namespace vramtrace::ledger {

template <typename T>
concept Message = requires(T& value) { T::fields(value); };

template <typename T>
concept Number = std::is_unsigned_v<T> || std::is_enum_v<T>;

class MessageWriter {
 public:
  template <Message T>
  static void write(protozero::pbf_writer& writer, const T& message) {
    protozero::pbf_tag_type tag = 0;
    std::apply([&](const auto&... field) { (add(writer, ++tag, field), ...); }, T::fields(message));
  }

 private:
  static void add(protozero::pbf_writer& /*writer*/, protozero::pbf_tag_type /*tag*/,
                  Retired /*field*/) {}

  template <Number T>
  static void add(protozero::pbf_writer& writer, protozero::pbf_tag_type tag, T value) {
    if (value != T{}) writer.add_uint64(tag, static_cast<uint64_t>(value));
  }

  static void add(protozero::pbf_writer& writer, protozero::pbf_tag_type tag,
                  const std::optional<uint64_t>& value) {
    if (value) writer.add_uint64(tag, *value);
  }

  template <Message T>
  static void add(protozero::pbf_writer& writer, protozero::pbf_tag_type tag, const T& message) {
    protozero::pbf_writer nested(writer, tag);
    write(nested, message);
  }

  // protozero drops a nested message that turns out empty, which would shift the later items.
  template <Message T>
  static void add(protozero::pbf_writer& writer, protozero::pbf_tag_type tag,
                  const std::vector<T>& items) {
    std::string bytes;
    for (const T& item : items) {
      bytes.clear();
      protozero::pbf_writer nested(bytes);
      write(nested, item);
      writer.add_message(tag, bytes);
    }
  }
};

// Throws std::runtime_error or protozero::exception.
class MessageReader {
 public:
  // Two bytes of input can ask for a struct of hundreds, so what is built has a limit of its own.
  explicit MessageReader(size_t max_bytes) : bytes_left_(max_bytes) {}

  template <Message T>
  void read(protozero::pbf_reader reader, T& message) {
    auto fields = T::fields(message);
    std::apply([](auto&... field) { (reset(field), ...); }, fields);
    while (reader.next()) {
      protozero::pbf_tag_type tag = 0;
      const auto take = [&](auto& field) {
        if (++tag != reader.tag()) return false;
        get(reader, field);
        return true;
      };
      if (!std::apply([&](auto&... field) { return (take(field) || ...); }, fields)) reader.skip();
    }
  }

 private:
  // An absent field is zero or empty, whatever the struct's default.
  template <typename T>
  static void reset(T& field) {
    if constexpr (!Message<T> && !std::is_const_v<T>) field = T{};
  }

  static void expect(const protozero::pbf_reader& reader, protozero::pbf_wire_type type) {
    if (!reader.has_wire_type(type)) throw std::runtime_error("a field has the wrong type");
  }

  static void get(protozero::pbf_reader& reader, Retired /*field*/) { reader.skip(); }

  template <Number T>
  void get(protozero::pbf_reader& reader, T& value) {
    expect(reader, protozero::pbf_wire_type::varint);
    const uint64_t wide = reader.get_uint64();
    value = static_cast<T>(wide);
    if (static_cast<uint64_t>(value) != wide) throw std::runtime_error("a number is out of range");
  }

  void get(protozero::pbf_reader& reader, std::optional<uint64_t>& value) {
    get(reader, value.emplace());
  }

  template <Message T>
  void get(protozero::pbf_reader& reader, T& message) {
    expect(reader, protozero::pbf_wire_type::length_delimited);
    read(reader.get_message(), message);
  }

  template <Message T>
  void get(protozero::pbf_reader& reader, std::vector<T>& items) {
    if (bytes_left_ < sizeof(T) || items.size() == kMaxBlocks)
      throw std::runtime_error("it is over the size limit");
    bytes_left_ -= sizeof(T);
    get(reader, items.emplace_back());
  }

  size_t bytes_left_;
};

}  // namespace vramtrace::ledger
