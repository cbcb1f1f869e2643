// The page at the sizes it is meant for, and for a real PyTorch job.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/html/browser.h"
#include "tests/html/jobs.h"

namespace vramtrace::test {

namespace {

using testing::HasSubstr;
using testing::StartsWith;

class LargePage : public BrowserTest {
 protected:
  void open() {
    const std::string page = write_page(scratch, scratch / "trace");
    EXPECT_LT(std::filesystem::file_size(page), 5 * kMiB);
    browser.open(page);
  }

  void record(const Arguments& arguments) {
    const Result result =
        scratch.run(Arguments{vramtrace(), "run", "--no-report", "-o", "trace"} + arguments);
    ASSERT_EQ(result.status, 0) << result.err;
  }

  void TearDown() override { EXPECT_THAT(browser.complaints(), testing::IsEmpty()); }

  Scratch scratch;
  Browser browser;
};

TEST_F(LargePage, KeepsAPeakOfOneEventInAHundredMillion) {
  record({"--simulate", "1", "--", build_path("tests/bin/long_run"), "1000000"});
  open();
  EXPECT_THAT(browser.text("#job"), StartsWith("100,00"));
  EXPECT_THAT(browser.text("#lines td:first-child"), StartsWith("4.0 GiB"));
}

TEST_F(LargePage, HoldsAThousandRanksWithHundredsOfStacksEach) {
  for (uint32_t rank = 0; rank < 1024; ++rank) {
    TraceBuilder builder(1000 + rank);
    builder.set_rank(rank);
    train(builder, rank % 2, 12, 200);
    builder.write(scratch / "trace");
  }
  open();
  browser.click(".host:last-child button.cell:last-child");
  EXPECT_EQ(browser.text("#lines td:first-child"), "2.0 GiB|400 MiB|88.0 MiB");
}

TEST_F(LargePage, ShowsTheStrayContextsAndTheLeakOfATorchJob) {
  record({"--simulate", "4", "--", torch_python(), "-m", "torch.distributed.run", "--standalone",
          "--local-addr", "127.0.0.1", "--nproc-per-node", "4",
          source_path("tests/html/train.py")});
  open();
  EXPECT_EQ(browser.count("button.stray"), 3);
  EXPECT_THAT(browser.text(".finding pre"), HasSubstr("free, total = torch.cuda.mem_get_info()"));
  EXPECT_THAT(browser.text(".finding pre"), HasSubstr("logits = model(inputs)"));
}

}  // namespace

}  // namespace vramtrace::test
