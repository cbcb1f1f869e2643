// A framed file is a header and then checksummed, compressed blocks, each one protobuf message.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace vramtrace {

enum class BlockKind : uint32_t {
  kRecords = 1,     // pb::Records
  kEvents = 2,      // pb::Events
  kCheckpoint = 3,  // The ledger. It opens every segment.
  kSymbols = 4,     // What `vramtrace run` resolved, in a file of its own.
};

// The bytes that start a framed file.
std::string file_header();

class BlockEncoder {
 public:
  BlockEncoder();
  // Appends one block to `out`. Throws std::runtime_error when the message is over the limit.
  void append(BlockKind kind, std::string_view message, std::string& out);

 private:
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> context_;
};

struct Block {
  BlockKind kind;
  std::string_view message;  // Valid until the next read.
};

// Reads a framed file from start to end, one block in memory at a time.
class BlockReader {
 public:
  enum class State {
    kGood,     // So far, and at the end of a whole file.
    kTorn,     // The file ends inside a block: its writer was killed, or is still writing.
    kDamaged,  // A checksum or a limit failed.
    kRefused,  // Unreadable, not a trace, or from a newer release.
  };

  explicit BlockReader(const std::string& path);

  // Nothing at the end or at the first trouble. After kGood or kTorn a later call tries again, so a
  // growing file can be followed.
  std::optional<Block> next();

  uint32_t version() const { return version_; }  // Of the format, once a block has been read.
  State state() const { return state_; }
  uint64_t whole_bytes() const { return offset_; }
  // The cause, when the state is not kGood.
  const std::string& problem() const { return problem_; }

 private:
  bool read_header();
  bool read_exactly(void* into, size_t size);
  std::nullopt_t fail(State state, std::string problem);

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> context_;
  uint64_t offset_ = 0;  // Of the first byte that is not yet part of a whole block.
  uint32_t version_ = 0;
  State state_ = State::kGood;
  std::string problem_;
  std::string stored_;
  std::string message_;
};

}  // namespace vramtrace
