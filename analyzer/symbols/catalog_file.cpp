// The catalog to and from pb::Symbols.
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "analyzer/base/strings.h"
#include "analyzer/symbols/catalog.h"
#include "proto/framing.h"
#include "proto/secrets.h"
#include "proto/symbols.pb.h"

namespace vramtrace::symbols {

namespace {

// Parsing can take many times a message's size, so each block is kept small.
constexpr size_t kItemsPerBlock = 256;
constexpr size_t kMaxMessageBytes = size_t{8} << 20;
constexpr size_t kMaxStoredBytes = size_t{512} << 20;
constexpr size_t kBytesOfEntry = 128;  // Roughly, in memory.
// Every frame at an address repeats its inlined calls.
constexpr size_t kMaxInlinedCalls = 128;

class SymbolsFile {
 public:
  // Call before each item. Returns whether a new block has begun.
  bool make_room() {
    if (++items_ < kItemsPerBlock) return false;
    flush();
    return true;
  }
  pb::Symbols& block() { return block_; }

  // Readers never see half of the file: they skip names that start with a dot.
  void write(const std::filesystem::path& path) {
    flush();
    const std::string draft = path.parent_path() / fmt::format(".{}", path.filename().string());
    const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    errno = file < 0 ? errno : ENOSPC;  // A short write sets none.
    bool written =
        file >= 0 && std::cmp_equal(::write(file, bytes_.data(), bytes_.size()), bytes_.size());
    if (file >= 0) written &= close(file) == 0;
    if (written && rename(draft.c_str(), path.c_str()) == 0) return;
    const std::string cause = std::strerror(errno);
    unlink(draft.c_str());
    throw std::runtime_error(fmt::format("cannot write {}: {}", path.string(), cause));
  }

 private:
  void flush() {
    encoder_.append(BlockKind::kSymbols, block_.SerializeAsString(), bytes_);
    block_.Clear();
    items_ = 0;
  }

  BlockEncoder encoder_;
  pb::Symbols block_;
  size_t items_ = 0;
  std::string bytes_ = file_header();
};

void fill(pb::Symbols::Address& stored, uint64_t address, const Functions& functions) {
  stored.set_address(address);
  for (const Function& function : functions) {
    pb::Symbols::Function& added = *stored.add_functions();
    added.set_name(function.name);
    added.set_file(function.file);
    added.set_line(function.line);
  }
}

}  // namespace

void Catalog::save(const std::filesystem::path& path) const {
  const std::lock_guard lock(mutex_);
  if (!has_news_) return;
  SymbolsFile file;
  for (const std::string& warning : warnings_) file.block().add_warnings(warning);
  for (const auto& [module, binary] : binaries_) {
    if (!binary.file) continue;
    pb::Symbols::Binary* stored = nullptr;
    for (const auto& [address, functions] : binary.known) {
      if (file.make_room() || stored == nullptr) {
        stored = file.block().add_binaries();
        stored->set_path(module.path);
        stored->set_build_id(module.build_id);
      }
      fill(*stored->add_addresses(), address, functions);
    }
  }
  for (const auto& [source_path, source] : sources_) {
    if (source.lines.empty()) continue;
    pb::Symbols::Source* stored = nullptr;
    for (const auto& [number, text] : source.known) {
      if (file.make_room() || stored == nullptr) {
        stored = file.block().add_sources();
        stored->set_path(source_path);
        stored->set_since_unix_ns(source.age.since_ns);
        stored->set_until_unix_ns(source.age.until_ns);
      }
      pb::Symbols::Line& line = *stored->add_lines();
      line.set_number(number);
      line.set_text(text);
      if (source.known_headers.contains(number))
        line.set_header(source.known_headers.at(number) + 1);
    }
  }
  file.write(path);
}

void Catalog::load(const std::filesystem::path& path) {
  const std::lock_guard lock(mutex_);
  BlockReader file(path);
  std::string problem;
  try {
    while (const std::optional<Block> block = file.next()) {
      if (block->kind == BlockKind::kSymbols) load_block(block->message);
    }
    problem = file.problem();
  } catch (const std::runtime_error& error) {
    problem = error.what();
  }
  if (problem.empty()) return;
  warnings_.insert(printable(
      fmt::format("{} is damaged, and names or lines may be missing: {}", path.string(), problem)));
}

void Catalog::load_block(std::string_view message) {
  if (message.size() > kMaxMessageBytes || stored_bytes_ > kMaxStoredBytes) {
    throw std::runtime_error("it is over the size limit");
  }
  pb::Symbols block;
  if (!block.ParseFromArray(message.data(), static_cast<int>(message.size()))) {
    throw std::runtime_error("a block is malformed");
  }
  stored_bytes_ += message.size() + kBytesOfEntry * block.warnings_size();
  for (const std::string& warning : block.warnings()) warnings_.insert(printable(warning));
  for (const pb::Symbols::Binary& stored : block.binaries()) {
    stored_bytes_ += kBytesOfEntry;
    Binary& binary = binaries_[{printable(stored.path()), stored.build_id()}];
    for (const pb::Symbols::Address& address : stored.addresses()) {
      Functions functions;
      for (const pb::Symbols::Function& function : address.functions()) {
        if (functions.size() == kMaxInlinedCalls) break;
        functions.push_back(
            {printable(function.name()), printable(function.file()), function.line()});
        stored_bytes_ += kBytesOfEntry;
      }
      if (!functions.empty()) binary.known[address.address()] = std::move(functions);
    }
  }
  for (const pb::Symbols::Source& stored : block.sources()) {
    Source& source = sources_[printable(stored.path())];
    const Age age = {stored.since_unix_ns(),
                     stored.until_unix_ns() != 0 ? stored.until_unix_ns() : UINT64_MAX};
    source.age = std::exchange(source.stored, true) ? source.age.joined_with(age) : age;
    stored_bytes_ += kBytesOfEntry * (1 + stored.lines_size());
    for (const pb::Symbols::Line& line : stored.lines()) {
      if (line.header() != 0) source.known_headers[line.number()] = line.header() - 1;
      const std::string text = printable(mask_secrets_in_code(line.text()));
      std::string& known = source.known.try_emplace(line.number(), text).first->second;
      if (known == text) continue;
      known.clear();
      warnings_.insert(printable(stored.path()) +
                       " differs between these traces, so some of its lines are not quoted");
    }
  }
}

}  // namespace vramtrace::symbols
