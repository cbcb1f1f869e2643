#include <fstream>
#include <random>

#include "analyzer/reports/report.h"
#include "proto/framing.h"
#include "tests/analyzer/trace_fixture.h"

namespace vramtrace::test {
namespace {

namespace fs = std::filesystem;
using testing::Contains;

// Three segments of 100 allocations, after a context.
class Reader : public TraceTest {
 protected:
  Reader() {
    open_context(0, line(1));
    for (int index = 1; index <= 300; ++index) {
      allocate(line(10), kMiB);
      if (index == 100 || index == 200) start_segment();
    }
  }

  static void overwrite(const fs::path& path, size_t at, const std::string& bytes) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    file.seekp(static_cast<std::streamoff>(at)) << bytes;
  }

  std::string refusal(const std::string& path) {
    try {
      load_job({path});
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "it was read";
  }
};

TEST_F(Reader, DroppedSegmentsChangeOnlyTheCountOfEvents) {
  const fs::path folder = write(scratch.path());
  fs::remove(folder / "events-1");
  fs::remove(folder / "events-2");
  const Process& process = load({.at_ns = 50'000'000});
  EXPECT_EQ(process.dropped_events, 201);
  EXPECT_TRUE(process.is_complete());
  EXPECT_EQ(process.gpus.at(0).peak.lines.at(0).count, 300);
  EXPECT_EQ(find_all(job).at(0).bytes, 300 * kMiB);
  EXPECT_THAT(job.warnings(), ElementsAre(HasSubstr("the events at 0.05 s were dropped")));
}

TEST_F(Reader, AccountsForAnyTime) {
  write(scratch.path());
  EXPECT_EQ(load({.at_ns = 151'000'000}).gpus.at(0).at->tensor_bytes, 150 * kMiB);
}

TEST_F(Reader, ResumesAtTheNextCheckpointAfterDamage) {
  const fs::path segment = write(scratch.path()) / "events-2";
  overwrite(segment, fs::file_size(segment) - 10, "oops");
  const Process& process = load();
  EXPECT_EQ(process.dropped_events, 36);
  EXPECT_FALSE(process.is_complete());
  EXPECT_EQ(process.gpus.at(0).max_tensor_bytes, 300 * kMiB);
  EXPECT_THAT(job.warnings(), ElementsAre(HasSubstr("events-2 is damaged")));
}

TEST_F(Reader, TakesAKilledProcessesLastEventsFromTheRingOnce) {
  const fs::path segment = write(scratch.path(), Ending::kKill) / "events-3";
  fs::resize_file(segment, fs::file_size(segment) - 5);
  EXPECT_EQ(load().state().events, 301);
  EXPECT_THAT(job.warnings(), ElementsAre(HasSubstr("killed, or is still running")));
}

TEST_F(Reader, ASegmentThatWasCopiedBeforeItWasFullIsNotJoinedToTheNext) {
  const fs::path segment = write(scratch.path()) / "events-2";
  BlockReader file(segment);
  ASSERT_TRUE(file.next() && file.next());
  fs::resize_file(segment, file.whole_bytes());
  const Process& process = load();
  EXPECT_EQ(process.dropped_events, 36);
  EXPECT_EQ(process.gpus.at(0).max_tensor_bytes, 300 * kMiB);
  EXPECT_THAT(job.warnings(), ElementsAre(HasSubstr("events before it are missing")));
}

TEST_F(Reader, ARingThatWasCopiedLaterIsNotJoinedToTheSegments) {
  const Event first = allocate(line(11), 1000 * kMiB);
  const fs::path folder = write(scratch / "early", Ending::kKill);
  free(first);
  for (int index = 0; index < 100; ++index) temporary(line(11), 1000 * kMiB);
  fs::copy_file(write(scratch / "late", Ending::kKill) / "ring", folder / "ring",
                fs::copy_options::overwrite_existing);
  job = load_job({folder});
  EXPECT_EQ(job.processes.at(0)->state().events, 270);
  EXPECT_THAT(job.warnings(), ElementsAre(HasSubstr("a copy of a job that was running")));
}

TEST_F(Reader, ACopyThatMissedTheRingLacksItsEnd) {
  fs::remove(write(scratch.path(), Ending::kKill) / "ring");
  EXPECT_TRUE(load().damaged);
}

TEST_F(Reader, NoChangedByteOfAKilledProcessChangesItsTotalsSilently) {
  const fs::path folder = write(scratch.path(), Ending::kKill);
  size_t flagged = 0;
  for (const char* name : {"ring", "records", "events-3"}) {
    const std::string whole = read_file(folder / name);
    for (size_t at = 0; at < whole.size(); at += at < 64 ? 1 : 7) {
      for (const char bits : {'\x01', '\x03', '\x80'}) {
        overwrite(folder / name, at, {static_cast<char>(whole[at] ^ bits)});
        try {
          const trace::ProcessTrace read = trace::read_process(folder);
          flagged += read.damaged ? 1 : 0;
          EXPECT_TRUE(read.damaged ||
                      (read.format_version == 2 && read.ledger.state().events == 301 &&
                       read.ledger.state().devices[0].max_tensor == 300 * kMiB))
              << name << " at " << at;
        } catch (const std::runtime_error&) {
          ++flagged;
        }
      }
      overwrite(folder / name, at, {whole[at]});
    }
  }
  EXPECT_GT(flagged, 3000);
}

TEST_F(Reader, BlocksWithNoStackRuleOutAnAllClear) {
  TraceBuilder lost(200);
  lost.open_context(0, lost.line(1));
  lost.allocate(0, kMiB);
  job = load_job({lost.write(scratch.path())});
  EXPECT_THAT(render_text({job}), AllOf(HasSubstr("nothing found in the part that was recorded"),
                                        HasSubstr("some call stacks were lost")));
}

TEST_F(Reader, OneBadProcessHidesNoOtherAndCopiesCountOnce) {
  write(scratch.path());
  overwrite(TraceBuilder(200).write(scratch.path()) / "records", 8, "\x7F");
  job = load_job({scratch.path(), scratch.path()});
  EXPECT_EQ(job.processes.size(), 1);
  EXPECT_THAT(job.warnings(), Contains(HasSubstr("format version 127")));
}

TEST_F(Reader, NamesTheCauseWhenThereIsNothingToRead) {
  EXPECT_THAT(refusal(scratch / "absent"), HasSubstr("does not exist"));
  EXPECT_THAT(refusal(scratch.path()), HasSubstr("empty"));
  EXPECT_THAT(refusal(scratch.write("notes", "")), HasSubstr("is a file"));
  EXPECT_THAT(refusal(scratch.path()), HasSubstr("is not a trace"));

  scratch.write("run-id", "7");
  job = load_job({scratch.path()});
  EXPECT_THAT(render_text({job}), HasSubstr("nothing was recorded"));

  scratch.write("records", "a letter to somebody else");
  EXPECT_THAT(refusal(scratch.path()), HasSubstr("not a vramtrace file"));
}

TEST_F(Reader, SurvivesCyclesUnknownIdsAndControlCharacters) {
  add_record({0x32, 6, 0x08, 90, 0x10, 90, 0x18, 99});            // Frame 90 is its own caller.
  add_record({0x3A, 8, 0x08, 91, 0x10, 90, 0x28, 91, 0x38, 91});  // Stack 91 started itself.
  allocate(91, kMiB);
  allocate(4242, kMiB);
  allocate(stack({{{"/job/\x1B[2Jx\xC2\x9B\xFF.py", 3, "f\n"}}}), kMiB);
  write(scratch.path());
  EXPECT_EQ(load().gpus.at(0).peak.lines.size(), 4);
  const Report report{job, find_all(job)};
  EXPECT_THAT(render_text(report), HasSubstr("/job/\uFFFD[2Jx\uFFFD\uFFFD\uFFFD.py:3"));
  EXPECT_THAT(render_json(report), HasSubstr("\"f\uFFFD\""));
}

TEST_F(Reader, ReportsOnEventsThatMakeNoSense) {
  open_context(1, line(2));
  std::mt19937_64 random(5);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  for (int index = 0; index < 20000; ++index) {
    add({.address = random() % 64,
         .amount = random() >> (random() % 64),
         .stack = static_cast<uint32_t>(random() % 12),
         .op = static_cast<Op>(index < 19000 ? random() % 11 : random() % 16),
         .detail = static_cast<uint8_t>(random() % 8),
         .device = static_cast<uint16_t>(random() % 3)});
  }
  write(scratch.path());
  EXPECT_EQ(load().state().events, 20303);
  const Report report{job, find_all(job)};
  EXPECT_THAT(render_text(report), HasSubstr("in 1 process"));
  EXPECT_THAT(render_json(report), HasSubstr("\"events\": 20303"));
}

}  // namespace
}  // namespace vramtrace::test
