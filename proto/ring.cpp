#include "proto/ring.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace vramtrace::ring {

namespace {

uint64_t number_of(const Slot& slot) { return slot.stamp >> 8; }

// In format 1 the payload also had the checksum's bytes, and an event ended before its flags.
struct Contents {
  size_t payload_bytes() const { return kPayloadBytes + (is_format_1 ? sizeof(uint32_t) : 0); }
  size_t event_bytes() const { return is_format_1 ? offsetof(Event, flags) : sizeof(Event); }

  bool is_format_1 = false;
  std::vector<Slot> slots;  // Those that are stamped and whole, oldest first.
  Survey survey;
};

Contents contents_of(std::string_view file) {
  Header header;
  if (file.size() < sizeof header) throw std::runtime_error("its header is cut short");
  std::memcpy(&header, file.data(), sizeof header);
  if (header.magic != Header().magic || header.slots == 0 || header.slots > kMaxSlots) {
    throw std::runtime_error("it is not a vramtrace ring");
  }
  if (header.version > format::kVersion) throw std::runtime_error("it has a newer format version");

  Contents contents{.is_format_1 = header.version == 1, .survey = {header.version, header.slots}};
  const size_t whole_bytes = sizeof header + header.slots * sizeof(Slot);
  if (file.size() > whole_bytes) throw std::runtime_error("it is longer than its header says");
  contents.survey.is_cut_short = file.size() < whole_bytes;
  const size_t present = std::min<size_t>(header.slots, file.size() / sizeof(Slot) - 1);
  for (size_t place = 0; place < present; ++place) {
    Slot slot;
    std::memcpy(&slot, file.data() + (place + 1) * sizeof slot, sizeof slot);
    if (slot.stamp == 0) {
      const bool is_zeroed = slot.checksum == 0 && slot.payload == kUnusedSlot.payload;
      if (is_zeroed && header.marks_unused != 0) ++contents.survey.damaged;
      continue;
    }
    if (number_of(slot) % header.slots == place &&
        (contents.is_format_1 || slot.checksum == checksum(slot.stamp, slot.payload))) {
      contents.slots.push_back(slot);
    } else {
      ++contents.survey.damaged;
    }
  }
  std::ranges::sort(contents.slots, {}, &Slot::stamp);
  return contents;
}

void read_record(const Contents& contents, size_t first, const Visitor& visitor) {
  const std::vector<Slot>& slots = contents.slots;
  uint32_t size = 0;
  std::memcpy(&size, slots[first].payload.data(), sizeof size);
  const uint64_t number = number_of(slots[first]);
  const size_t count = slots_for_record(size, contents.payload_bytes());
  if (count > slots.size() - first) return;
  std::string bytes;
  for (size_t part = 0; part < count; ++part) {
    const Slot& slot = slots[first + part];
    if (part > 0 && slot.stamp != stamp(number + part, Content::kRecordRest)) return;
    bytes.append(reinterpret_cast<const char*>(&slot) + sizeof slot.stamp,
                 contents.payload_bytes());
  }
  visitor.record(number, std::string_view(bytes).substr(sizeof size, size));
}

}  // namespace

Survey read(std::string_view file, const Visitor& visitor) {
  Contents contents = contents_of(file);
  const std::vector<Slot>& slots = contents.slots;
  for (size_t at = 0; at < slots.size(); ++at) {
    contents.survey.numbers.push_back(number_of(slots[at]));
    const auto content = static_cast<Content>(slots[at].stamp & 0xFF);
    if (content == Content::kRecordStart) {
      read_record(contents, at, visitor);
    } else if (content == Content::kEvent) {
      Event event;
      std::memcpy(static_cast<void*>(&event), slots[at].payload.data(), contents.event_bytes());
      event.time_ns -= event.time_ns % 1000;
      if (event.device < format::kMaxDevices && event.stack <= format::kMaxId) {
        visitor.event(number_of(slots[at]), event);
      }
    }
  }
  return std::move(contents.survey);
}

std::optional<std::string> shrunk(std::string_view file) {
  const Contents contents = contents_of(file);
  const Survey& survey = contents.survey;
  const uint64_t used = contents.slots.empty() ? 1 : number_of(contents.slots.back()) + 1;
  if (survey.damaged > 0 || survey.is_cut_short || used > survey.slots / 2) return std::nullopt;
  std::string bytes(file.substr(0, sizeof(Header) + used * sizeof(Slot)));
  const auto slots = static_cast<uint32_t>(used);
  std::memcpy(bytes.data() + offsetof(Header, slots), &slots, sizeof slots);
  return bytes;
}

Snapshot snapshot(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) throw std::runtime_error(std::strerror(errno));
  struct stat status = {};
  fstat(descriptor, &status);
  const auto copy = [&] {
    std::string bytes(std::min<size_t>(status.st_size, (kMaxSlots + 1) * sizeof(Slot)), '\0');
    bytes.resize(std::max<ssize_t>(0, pread(descriptor, bytes.data(), bytes.size(), 0)));
    return bytes;
  };
  std::string first = copy();
  const std::string second = copy();
  close(descriptor);
  const bool was_changing = first != second;
  for (size_t at = sizeof(Header); at + sizeof(Slot) <= first.size(); at += sizeof(Slot)) {
    if (at > second.size() || first.compare(at, sizeof(Slot), second, at, sizeof(Slot)) != 0) {
      std::memcpy(first.data() + at, &kUnusedSlot, sizeof(Slot));
    }
  }
  return {std::move(first), was_changing};
}

}  // namespace vramtrace::ring
