#include "tests/fuzz/bundle.h"

#include <array>
#include <cstddef>
#include <cstring>
#include <fstream>
#include <map>

#include "analyzer/trace/directory.h"
#include "proto/format.h"
#include "proto/framing.h"
#include "proto/ring.h"

namespace vramtrace::fuzz {

namespace {

namespace fs = std::filesystem;

constexpr std::array kBundleFiles = {"a/records",  "a/ring",     "a/events-1", "a/events-2",
                                     "a/events-3", "b/records",  "b/ring",     "b/events-1",
                                     "b/events-2", "b/events-3", "symbols-0"};
constexpr uint8_t kFilesOfProcess = 5;
constexpr size_t kBlocksOfFile = 5;
constexpr uint32_t kSlotsOfRing = 64;

struct PartHeader {
  uint32_t size : 24;
  uint32_t file : 8;
  uint32_t kind;
};

ring::Slot slot_at(const std::string& bytes, size_t at) {
  ring::Slot slot;
  std::memcpy(&slot, bytes.data() + at, sizeof slot);
  return slot;
}

std::string newest_slots(const std::string& whole) {
  ring::Header header;
  std::memcpy(&header, whole.data(), sizeof header);
  header.slots = kSlotsOfRing;
  header.marks_unused = 0;
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
  bytes.resize(sizeof header + kSlotsOfRing * sizeof(ring::Slot));
  for (size_t at = sizeof header; at < whole.size(); at += sizeof(ring::Slot)) {
    const uint64_t stamp = slot_at(whole, at).stamp;
    const size_t place = sizeof header + (stamp >> 8) % kSlotsOfRing * sizeof(ring::Slot);
    if (stamp > slot_at(bytes, place).stamp) whole.copy(&bytes[place], sizeof(ring::Slot), at);
  }
  return bytes;
}

// In format 1 those bytes belong to the payload.
void add_checksums(std::string& bytes) {
  if (bytes.size() < sizeof(ring::Header) || bytes[offsetof(ring::Header, version)] == 1) return;
  for (size_t at = sizeof(ring::Header); at + sizeof(ring::Slot) <= bytes.size();
       at += sizeof(ring::Slot)) {
    ring::Slot slot = slot_at(bytes, at);
    slot.checksum = ring::checksum(slot.stamp, slot.payload);
    std::memcpy(&bytes[at], &slot, sizeof slot);
  }
}

std::string read_header(const fs::path& path) {
  std::string header = file_header();
  std::ifstream(path, std::ios::binary).read(header.data(), std::ssize(header));
  return header;
}

void pack_file(const fs::path& path, uint8_t file, Bundle& bundle) {
  if (path.filename() == format::kRingFile) {
    if (!exists(path)) return;
    bundle.push_back({file, Part::kRaw, newest_slots(ring::snapshot(path).bytes)});
    return;
  }
  const bool is_segment = path.filename().string().starts_with(format::kSegmentPrefix);
  BlockReader reader(path);
  for (size_t count = 0; !is_segment || count < kBlocksOfFile; ++count) {
    const auto block = reader.next();
    if (!block) return;
    if (count == 0 && reader.version() != format::kVersion)
      bundle.push_back({file, Part::kRaw, read_header(path)});
    bundle.push_back({file, static_cast<uint8_t>(block->kind), std::string(block->message)});
  }
}

void damage_file(std::string_view damage, std::string& bytes) {
  uint16_t offset = 0;
  if (damage.size() < sizeof offset || bytes.empty()) return;
  std::memcpy(&offset, damage.data(), sizeof offset);
  damage.remove_prefix(sizeof offset);
  bytes.replace(offset % bytes.size(), damage.empty() ? bytes.size() : damage.size(), damage);
}

}  // namespace

Bundle parse_bundle(std::string_view input) {
  Bundle bundle;
  for (PartHeader header = {}; input.size() >= sizeof header;) {
    std::memcpy(&header, input.data(), sizeof header);
    const std::string_view bytes = input.substr(sizeof header, header.size);
    bundle.push_back(
        {static_cast<uint8_t>(header.file), static_cast<uint8_t>(header.kind), std::string(bytes)});
    input.remove_prefix(sizeof header + bytes.size());
  }
  return bundle;
}

std::string serialise_bundle(const Bundle& bundle) {
  std::string input;
  for (const Part& part : bundle) {
    const PartHeader header = {static_cast<uint32_t>(part.bytes.size()), part.file, part.kind};
    input.append(reinterpret_cast<const char*>(&header), sizeof header).append(part.bytes);
  }
  return input;
}

Bundle pack_trace(const fs::path& trace) {
  const trace::Contents contents = trace::list_traces({trace});
  Bundle bundle;
  const auto symbols = static_cast<uint8_t>(kBundleFiles.size() - 1);
  for (uint8_t file = 0; file < symbols; ++file) {
    const size_t process = file / kFilesOfProcess;
    if (process >= contents.process_folders.size()) break;
    pack_file(contents.process_folders[process] / fs::path(kBundleFiles[file]).filename(), file,
              bundle);
  }
  for (const fs::path& path : contents.symbol_files) pack_file(path, symbols, bundle);
  return bundle;
}

void unpack_trace(const Bundle& bundle, const fs::path& trace) {
  static BlockEncoder encoder;
  std::map<fs::path, std::string> files = {{trace / format::kRunIdFile, "fuzz\n"}};
  for (const Part& part : bundle) {
    std::string& bytes = files[trace / kBundleFiles[part.file % kBundleFiles.size()]];
    if (part.kind == Part::kRaw) {
      bytes += part.bytes;
      if (bytes.starts_with("VRAMRNG")) add_checksums(bytes);
    } else if (part.kind == Part::kDamage) {
      damage_file(part.bytes, bytes);
    } else {
      if (bytes.empty()) bytes = file_header();
      encoder.append(static_cast<BlockKind>(part.kind), part.bytes, bytes);
    }
  }
  remove_all(trace);
  for (const auto& [path, bytes] : files) {
    create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << bytes;
  }
}

}  // namespace vramtrace::fuzz
