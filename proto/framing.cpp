#include "proto/framing.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <stdexcept>

#include "proto/format.h"

namespace vramtrace {

static_assert(std::endian::native == std::endian::little, "traces are little-endian");

namespace {

// Of a block, so that the work of reading a file is in proportion to its size.
constexpr size_t kMaxExpansion = 256;

struct FileHeader {
  std::array<char, 8> magic = {'V', 'R', 'A', 'M', 'T', 'R', 'C', '\n'};
  uint32_t version = format::kVersion;
};

// The zstd frame that follows carries the message's size and checksum.
struct BlockHeader {
  uint32_t kind = 0;
  uint32_t stored_bytes = 0;
  uint32_t check = 0;

  uint32_t expected_check() const { return ~(kind * 0x9E3779B1U ^ stored_bytes); }
};

// Opening a FIFO that stands in a file's place would block for ever.
std::FILE* open_regular_file(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  struct stat status = {};
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) return fdopen(descriptor, "rb");
  close(descriptor);
  errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
  return nullptr;
}

// Lengthens a block that ends `out` with a frame that zstd skips, and returns its new size.
size_t pad_block(std::string& out, size_t stored, size_t least) {
  if (stored >= least) return stored;
  const std::array<uint32_t, 2> frame = {ZSTD_MAGIC_SKIPPABLE_START,
                                         static_cast<uint32_t>(least - stored)};
  out.append(reinterpret_cast<const char*>(frame.data()), sizeof frame).append(frame[1], '\0');
  return least + sizeof frame;
}

int close_file(std::FILE* file) { return std::fclose(file); }

}  // namespace

std::string file_header() {
  const FileHeader header;
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

BlockEncoder::BlockEncoder() : context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!context_) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_checksumFlag, 1);
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, 1);
}

void BlockEncoder::append(BlockKind kind, std::string_view message, std::string& out) {
  const size_t bound = ZSTD_compressBound(message.size());
  if (bound > format::kMaxBlockBytes) throw std::runtime_error("a block is over the size limit");
  // Most of it is never touched, and so takes no memory.
  const auto frame = std::make_unique_for_overwrite<char[]>(bound);
  size_t stored =
      ZSTD_compress2(context_.get(), frame.get(), bound, message.data(), message.size());
  if (ZSTD_isError(stored) != 0) throw std::runtime_error(ZSTD_getErrorName(stored));
  const size_t start = out.size();
  out.append(sizeof(BlockHeader), '\0').append(frame.get(), stored);
  stored = pad_block(out, stored, message.size() / kMaxExpansion + 1);
  BlockHeader header{static_cast<uint32_t>(kind), static_cast<uint32_t>(stored)};
  header.check = header.expected_check();
  std::memcpy(out.data() + start, &header, sizeof header);
}

BlockReader::BlockReader(const std::string& path)
    : file_(nullptr, close_file), context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!context_) throw std::bad_alloc();
  file_.reset(open_regular_file(path));
  if (!file_) fail(State::kRefused, std::strerror(errno));
}

std::optional<Block> BlockReader::next() {
  if (state_ == State::kDamaged || state_ == State::kRefused) return std::nullopt;
  state_ = State::kGood;
  problem_.clear();
  if (offset_ == 0 && !read_header()) return std::nullopt;

  struct stat status = {};
  fstat(fileno(file_.get()), &status);
  const auto size = static_cast<uint64_t>(status.st_size);
  if (size == offset_) return std::nullopt;

  const auto trouble = [&](State state, const char* what) {
    return fail(state, "the block at byte " + std::to_string(offset_) + " " + what);
  };
  BlockHeader header;
  fseeko(file_.get(), static_cast<off_t>(offset_), SEEK_SET);
  if (!read_exactly(&header, sizeof header)) return trouble(State::kTorn, "is cut short");
  if (header.check != header.expected_check()) return trouble(State::kDamaged, "is damaged");
  if (header.stored_bytes > format::kMaxBlockBytes) {
    return trouble(State::kDamaged, "is over the size limit");
  }
  const uint64_t end = offset_ + sizeof header + header.stored_bytes;
  if (end > size) return trouble(State::kTorn, "is cut short");
  stored_.resize(header.stored_bytes);
  if (!read_exactly(stored_.data(), stored_.size())) return trouble(State::kTorn, "is cut short");

  const auto expanded = ZSTD_getFrameContentSize(stored_.data(), stored_.size());
  if (expanded == ZSTD_CONTENTSIZE_ERROR) return trouble(State::kDamaged, "is damaged");
  if (expanded > format::kMaxBlockBytes || expanded > stored_.size() * kMaxExpansion) {
    return trouble(State::kDamaged, "expands past the size limit");
  }
  message_.resize(expanded);
  if (ZSTD_decompressDCtx(context_.get(), message_.data(), message_.size(), stored_.data(),
                          stored_.size()) != expanded) {
    return trouble(State::kDamaged, "fails its checksum");
  }
  offset_ = end;
  return Block{static_cast<BlockKind>(header.kind), message_};
}

bool BlockReader::read_header() {
  FileHeader header;
  fseeko(file_.get(), 0, SEEK_SET);
  const bool whole = read_exactly(&header, sizeof header);
  if (header.magic != FileHeader().magic || (whole && header.version == 0)) {
    fail(State::kRefused, "it is not a vramtrace file");
  } else if (!whole) {
    fail(State::kTorn, ftello(file_.get()) == 0 ? "it is empty" : "its header is cut short");
  } else if (header.version > format::kVersion) {
    fail(State::kRefused, "it has format version " + std::to_string(header.version) +
                              " and this vramtrace reads up to version " +
                              std::to_string(format::kVersion) + ": upgrade vramtrace");
  } else {
    offset_ = sizeof header;
    version_ = header.version;
  }
  return offset_ != 0;
}

bool BlockReader::read_exactly(void* into, size_t size) {
  return std::fread(into, 1, size, file_.get()) == size;
}

std::nullopt_t BlockReader::fail(State state, std::string problem) {
  state_ = state;
  problem_ = std::move(problem);
  return std::nullopt;
}

}  // namespace vramtrace
