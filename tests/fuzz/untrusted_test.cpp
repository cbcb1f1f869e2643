// A trace is untrusted input. Most of these run the program as a user would, under limits on memory
// and CPU time that a reader which believed the file would pass.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <protozero/pbf_writer.hpp>

#include <array>
#include <fstream>

#include "analyzer/model/job.h"
#include "analyzer/trace/reader.h"
#include "proto/format.h"
#include "proto/framing.h"
#include "proto/ring.h"
#include "tests/analyzer/trace_builder.h"
#include "tests/fuzz/exercise.h"
#include "tests/fuzz/mutator.h"
#include "tests/support/command.h"

namespace vramtrace::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

std::string wire_field(uint32_t tag, const std::string& bytes) {
  std::string message;
  protozero::pbf_writer(message).add_bytes(tag, bytes);
  return message;
}

std::string repeated(const std::string& bytes, size_t times) {
  std::string all;
  while (times-- > 0) all += bytes;
  return all;
}

std::string framed_block(BlockKind kind, const std::string& message) {
  std::string bytes;
  BlockEncoder().append(kind, message, bytes);
  return bytes;
}

// As docs/trace-format.md gives it.
std::string block_header(BlockKind kind, uint32_t size) {
  const auto number = static_cast<uint32_t>(kind);
  const std::array<uint32_t, 3> header = {number, size, ~(number * 0x9E3779B1U ^ size)};
  return {reinterpret_cast<const char*>(header.data()), sizeof header};
}

// A zstd frame of zeros, as RFC 8878 gives it: 4 bytes for each 128 KiB.
std::string zeros_frame(uint64_t size) {
  constexpr uint32_t kRun = 128 << 10;
  std::string frame = "\x28\xB5\x2F\xFD\xE0";
  frame.append(reinterpret_cast<const char*>(&size), sizeof size);
  for (uint64_t left = size; left > 0; left -= kRun) {
    const uint32_t run = kRun << 3 | 2 | (left == kRun ? 1 : 0);
    frame.append(reinterpret_cast<const char*>(&run), sizeof run);
  }
  return frame;
}

// Rank 0 is whole. Each test spoils rank 1, which has two segments.
class Untrusted : public testing::Test {
 protected:
  Untrusted() {
    write_rank(0);
    spoilt = write_rank(1);
  }

  fs::path write_rank(uint32_t rank) {
    TraceBuilder process(100 + rank);
    process.set_rank(rank);
    process.open_context(0, process.line(1));
    for (int index = 0; index < 130; ++index) {
      process.allocate(process.line(10 + rank), kMiB >> rank);
      process.work(process.line(20), 0);
      if (index == 64) process.start_segment();
    }
    return process.write(scratch / "trace");
  }

  void put(const std::string& name, const std::string& bytes,
           std::ios::openmode mode = std::ios::out) {
    std::ofstream(spoilt / name, std::ios::binary | mode) << bytes;
  }
  void append(const std::string& name, const std::string& bytes) {
    put(name, bytes, std::ios::app);
  }

  Result limited_report(const std::string& trace, const Arguments& options = {}) {
    return scratch.run(Arguments{"prlimit", "--data=" + std::to_string(memory_mib << 20),
                                 "--cpu=20", vramtrace(), "report", trace} +
                       options);
  }

  // The JSON report, which must still have the whole of rank 0.
  std::string report() {
    const Result result = limited_report("trace", {"--json"});
    EXPECT_EQ(result.status, 0) << result.err;
    EXPECT_THAT(result.out, HasSubstr("\"max_tensor_bytes\": " + std::to_string(130 * kMiB)));
    return result.out;
  }

  Scratch scratch;
  fs::path spoilt;
  uint64_t memory_mib = 200;
};

TEST_F(Untrusted, EveryCutAndEveryChangedByteIsNoticed) {
  const auto is_intact_or_warned = [&](const char* name, const std::string& bytes) {
    remove(spoilt / name);  // Truncating a file makes ext4 wait for the disk.
    put(name, bytes);
    const Job job = load_job({scratch / "trace"});
    EXPECT_TRUE(job.processes.at(0)->is_complete());
    const bool intact = job.processes.size() == 2 && job.processes[1]->is_complete() &&
                        job.processes[1]->gpus.at(0).max_tensor_bytes == 65 * kMiB;
    return intact || !job.warnings().empty();
  };
  for (const char* name : {"records", "events-2"}) {
    const std::string whole = read_file(spoilt / name);
    for (size_t at = 0; at < whole.size(); ++at) {
      std::string changed = whole;
      changed[at] ^= 0x10;
      EXPECT_TRUE(is_intact_or_warned(name, changed)) << name << " changed at " << at;
      EXPECT_TRUE(is_intact_or_warned(name, whole.substr(0, at))) << name << " cut at " << at;
    }
    put(name, whole);
  }
}

TEST_F(Untrusted, AMissingLastSegmentIsNoticed) {
  remove(spoilt / "events-2");
  EXPECT_THAT(report(), HasSubstr("its last events are missing"));
}

TEST_F(Untrusted, AMissingSegmentInTheMiddleIsNoticed) {
  rename(spoilt / "events-2", spoilt / "events-3");
  EXPECT_THAT(report(), HasSubstr("events-2 is missing"));
}

TEST_F(Untrusted, ACutRingIsNoticed) {
  TraceBuilder process(102);
  process.open_context(0, process.line(1));
  const fs::path ring = process.write(scratch / "trace", TraceBuilder::Ending::kKill) / "ring";
  const ring::Header header = {.slots = 4};
  std::ofstream(ring).write(reinterpret_cast<const char*>(&header), sizeof header);
  resize_file(ring, 5 * sizeof(ring::Slot));
  EXPECT_THAT(report(), Not(HasSubstr("damaged")));
  resize_file(ring, 4 * sizeof(ring::Slot));
  EXPECT_THAT(report(), HasSubstr("it is cut short"));
}

TEST_F(Untrusted, EveryChangedByteOfARingsSlotIsNoticed) {
  TraceBuilder process(102);
  process.open_context(0, process.line(1));
  process.allocate(process.line(2), kMiB);
  const fs::path folder = process.write(scratch / "trace", TraceBuilder::Ending::kKill);
  const std::string whole = read_file(folder / "ring");
  ASSERT_FALSE(trace::read_process(folder).damaged);
  for (size_t at = 2 * sizeof(ring::Slot); at < 3 * sizeof(ring::Slot); ++at) {
    for (const char flip : {'\x10', '\xFF'}) {
      std::string bytes = whole;
      bytes[at] ^= flip;
      std::ofstream(folder / "ring", std::ios::binary) << bytes;
      const trace::ProcessTrace read = trace::read_process(folder);
      EXPECT_TRUE(read.damaged) << at;
      EXPECT_EQ(read.ledger.state().allocations, 0) << at;
    }
  }
}

TEST_F(Untrusted, EmptyForeignAndNewerFilesAreRefusedWithTheReason) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "it is empty"},
      {"VRAMT", "cut short"},
      {"PK\3\4 some archive", "not a vramtrace"},
      {std::string("VRAMTRC\n\x63\0\0\0", 12), "format version 99"}};
  for (const auto& [bytes, reason] : cases) {
    for (const char* name : {"events-2", "records"}) {
      const std::string whole = read_file(spoilt / name);
      put(name, bytes);
      EXPECT_THAT(report(), AllOf(HasSubstr(reason), HasSubstr(std::string("101/") + name)));
      put(name, whole);
    }
  }
  put("records", cases[3].first);
  const Result alone = limited_report(spoilt);
  EXPECT_EQ(alone.status, 2);
  EXPECT_THAT(alone.err, HasSubstr("upgrade vramtrace"));
}

TEST_F(Untrusted, ABadRingOrFileOfSymbolsCostsOnlyItself) {
  put("ring", std::string(4096, 'x'));
  scratch.write("trace/symbols-1", "not symbols at all");
  EXPECT_THAT(report(), AllOf(HasSubstr("not a vramtrace ring"), HasSubstr("symbols-1 is damaged"),
                              HasSubstr("\"max_tensor_bytes\": " + std::to_string(65 * kMiB))));
}

TEST_F(Untrusted, AStrayFileHidesNoProcess) {
  scratch.write("trace/records", "somebody's notes");
  EXPECT_THAT(report(), HasSubstr("trace/records cannot be read"));
}

TEST_F(Untrusted, PipesDevicesAndLoopsOfLinksDoNotHang) {
  ASSERT_EQ(mkfifo((spoilt / "events-3").c_str(), 0600), 0);
  ASSERT_EQ(mkfifo((spoilt / "ring").c_str(), 0600), 0);
  create_symlink("/dev/zero", spoilt / "events-4");
  for (int link = 0; link < 500; ++link) {
    fs::create_directory_symlink(".", scratch / ("trace/loop-" + std::to_string(link)));
  }
  EXPECT_THAT(report(), AllOf(HasSubstr("events-3 is damaged"), HasSubstr("events-4 is damaged")));
}

TEST_F(Untrusted, ABlockOverTheSizeLimitIsNotRead) {
  append("events-2", block_header(BlockKind::kEvents, format::kMaxBlockBytes + 1));
  resize_file(spoilt / "events-2", 2 * format::kMaxBlockBytes);
  EXPECT_THAT(report(), HasSubstr("is over the size limit"));
}

TEST_F(Untrusted, ABlockThatExpandsTooFarIsNotDecompressed) {
  for (const uint64_t size : {format::kMaxBlockBytes, 64 * format::kMaxBlockBytes}) {
    const std::string frame = zeros_frame(size);
    put("events-3", file_header() + block_header(BlockKind::kEvents, frame.size()) + frame);
    EXPECT_THAT(report(), HasSubstr("expands past the size limit"));
  }
}

TEST_F(Untrusted, TheWriterKeepsTheMostRegularBlockWithinThatLimit) {
  const std::string zeros(4 << 20, '\0');
  put("blocks", file_header() + repeated(framed_block(BlockKind::kEvents, zeros), 2));
  BlockReader reader(spoilt / "blocks");
  for (int block = 0; block < 2; ++block) EXPECT_TRUE(reader.next().value().message == zeros);
}

TEST_F(Untrusted, ABlockOfTooManyEventsIsRefused) {
  const std::string codes = wire_field(2, std::string(16 * format::kMaxEventsPerBlock, '\0'));
  append("events-2", framed_block(BlockKind::kEvents, codes));
  EXPECT_THAT(report(), HasSubstr("too many events"));
}

TEST_F(Untrusted, RecordsThatWouldFillMemoryAreRefused) {
  append("records", framed_block(BlockKind::kRecords, repeated(wire_field(1, ""), 5'000'000)));
  EXPECT_THAT(report(), HasSubstr("records are over the size limit"));
}

TEST_F(Untrusted, ACheckpointThatWouldFillMemoryIsRefused) {
  remove(spoilt / "events-1");
  const std::string blocks = repeated(wire_field(2, ""), 20'000'000);
  put("events-2", file_header() + framed_block(BlockKind::kCheckpoint, blocks));
  memory_mib = 1024;
  EXPECT_THAT(report(), HasSubstr("its checkpoint is unusable: it is over the size limit"));
}

TEST_F(Untrusted, ProcessesTogetherStayUnderTheCapOnMemory) {
  const std::string identity = wire_field(1, wire_field(1, ""));
  const std::string contexts = repeated(wire_field(1, wire_field(9, "")), 300'000);
  put("records", file_header() + framed_block(BlockKind::kRecords, identity + contexts));
  for (int copy = 0; copy < 40; ++copy) fs::copy(spoilt, spoilt.string() + std::to_string(copy));
  const Job job = load_job({scratch / "trace"}, {.base_memory = 32 * kMiB});
  EXPECT_EQ(job.processes.at(0)->rank, 0);
  EXPECT_THAT(job.warnings(), Contains(HasSubstr("took more memory than files of their size may")));
}

TEST_F(Untrusted, AStackMayBeAsDeepAsTheLimitAndNoDeeper) {
  for (const size_t depth : {format::kMaxStackDepth, format::kMaxStackDepth + 1}) {
    TraceBuilder process(101);
    process.allocate(process.stack({std::vector<PythonFrame>(depth, {"/job/deep.py", 1})}), kMiB);
    process.write(scratch / "trace");
    EXPECT_EQ(report().find("a stack is too deep") != std::string::npos,
              depth > format::kMaxStackDepth);
  }
}

TEST_F(Untrusted, ACensusThatIsNoTreeOrIsTooLargeIsRefused) {
  const auto report_with = [&](const std::string& nodes) {
    TraceBuilder process(102);
    process.allocate(process.line(1), kMiB);
    process.add_record(wire_field(16, nodes));
    process.write(scratch / "trace");
    return report();
  };
  EXPECT_THAT(report_with(wire_field(6, "")), Not(HasSubstr("a census")));
  EXPECT_THAT(report_with(wire_field(6, "\x08\x01")), HasSubstr("a census is malformed"));
  EXPECT_THAT(report_with(repeated(wire_field(6, ""), format::kMaxCensusBytes)),
              HasSubstr("a census is over the size limit"));
}

TEST_F(Untrusted, ALongStringIsCut) {
  TraceBuilder process(102);
  process.allocate(process.stack({{{"/job/a.py", 1, std::string(1'000'000, 'f')}}}), kMiB);
  process.write(scratch / "trace");
  EXPECT_THAT(report(), HasSubstr('"' + std::string(format::kMaxStringBytes, 'f') + '"'));
}

TEST_F(Untrusted, ControlCharactersNeverReachTheTerminal) {
  const std::string hostile = "\x1B]0;title\a\xC2\x9B\r\x7F";
  const std::string source = scratch.write(hostile + ".py", "x = 1  # " + hostile + " end\n");
  TraceBuilder process(102);
  for (const std::string& file : {source, scratch.write("plain.py", read_file(source))}) {
    process.allocate(process.stack({{{file, 1, hostile}}}), 500 * kMiB);
  }
  process.add_record(wire_field(12, wire_field(1, "note " + hostile)));
  process.write(scratch / "trace");
  scratch.write("trace/" + hostile + "/records", "foreign to this format");

  const Result text = limited_report("trace");
  EXPECT_THAT(text.out, AllOf(HasSubstr("x = 1  # \uFFFD]0;title"),
                              HasSubstr("note \uFFFD]0;title"), HasSubstr("\uFFFD/records")));
  EXPECT_FALSE(fuzz::has_control_character(text.out)) << text.out;
  const Result refusal = limited_report("trace/" + hostile);
  EXPECT_EQ(refusal.status, 2);
  EXPECT_FALSE(fuzz::has_control_character(refusal.err));
}

TEST_F(Untrusted, ATraceCannotHaveAPrivateFileQuoted) {
  TraceBuilder process(102);
  process.allocate(process.stack({{{scratch.write("id_key", "the secret\n"), 1}}}), kMiB);
  process.write(scratch / "trace");
  EXPECT_THAT(report(), AllOf(HasSubstr("id_key"), Not(HasSubstr("the secret"))));
}

TEST(Fuzz, ASeededRunFindsNothing) {
  constexpr uint64_t kInputs = 1500;
  const Scratch scratch;
  const std::vector<fuzz::Bundle> seeds = fuzz::seed_bundles(scratch / "seeds");
  std::map<fuzz::Outcome, uint64_t> outcomes;
  for (uint64_t seed = 0; seed < kInputs; ++seed) {
    fuzz::Bundle bundle = seeds[seed % seeds.size()];
    fuzz::mutate(bundle, seed);
    ASSERT_NO_THROW(++outcomes[fuzz::exercise(bundle, scratch / "trace")]) << "seed " << seed;
  }
  // Or the changes would not be getting past the checksums and the parsers.
  EXPECT_GT(outcomes[fuzz::Outcome::kRead], kInputs / 4);
  EXPECT_GT(outcomes[fuzz::Outcome::kReadInPart], kInputs / 20);
  EXPECT_GT(outcomes[fuzz::Outcome::kRefused], 0);
}

}  // namespace
}  // namespace vramtrace::test
