// The page in Chromium. Starting it is slow, so each test checks many things.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/html/browser.h"
#include "tests/html/jobs.h"

namespace vramtrace::test {

namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

constexpr const char* kPlaces = "#lines .place";
constexpr const char* kPixels = "document.querySelector('canvas').toDataURL()";

class Page : public BrowserTest {
 protected:
  void TearDown() override { EXPECT_THAT(browser.complaints(), IsEmpty()); }

  void open(const std::string& trace) { browser.open(write_page(scratch, scratch / trace)); }

  void check_findings_and_map() {
    EXPECT_THAT(browser.text("#headline"), HasSubstr("in 2 processes"));
    EXPECT_THAT(browser.text(".finding .blamed .place"), HasSubstr("/job/train.py:5"));
    EXPECT_THAT(browser.text(".finding .blamed .place"), HasSubstr("/job/train.py:20"));
    EXPECT_THAT(browser.text(".finding h2"), HasSubstr("grows by 8.0 MiB a step"));
    EXPECT_EQ(browser.count(".finding .fix"), browser.count(".finding"));
    EXPECT_EQ(browser.count("button.cell"), 3);
    EXPECT_EQ(browser.text("button.stray"), "343 MiBstray");
    browser.click("button.stray");
    EXPECT_THAT(browser.text("#view-title"), StartsWith("GPU 0 rank 1"));
    EXPECT_THAT(browser.text("#moment-title"), StartsWith("At the peak: 343 MiB of 16.0 GiB"));
    browser.press("ArrowRight");
    browser.press("Enter");
    EXPECT_THAT(browser.text("#view-title"), StartsWith("GPU 1 rank 1"));
  }

  void check_table_and_flame() {
    EXPECT_THAT(browser.text("#moment-title"), StartsWith("At the peak: 2.8 GiB"));
    EXPECT_EQ(browser.text("#lines td:first-child"), "2.0 GiB|400 MiB|88.0 MiB");
    EXPECT_EQ(browser.text(kPlaces), "/job/train.py:30|/job/train.py:10|/job/train.py:20");
    browser.click("#lines th:nth-child(3) button");
    EXPECT_EQ(browser.text("#lines td:nth-child(3)"), "11|4|1");
    browser.press("Enter");
    EXPECT_EQ(browser.text("#lines td:nth-child(3)"), "1|4|11");
    EXPECT_EQ(browser.count(".frame"), 4);
    browser.click(".frame:nth-child(3)");
    EXPECT_EQ(browser.text(".frame b"), "All live memory|train.py:10");
    browser.press("ArrowUp");
    browser.press("Enter");
    EXPECT_EQ(browser.count(".frame"), 4);
  }

  void check_timeline() {
    EXPECT_THAT(browser.text("#marks"), HasSubstr("◆"));
    EXPECT_THAT(browser.text("#legend"), HasSubstr("train.py:20"));
    browser.click("#by-part");
    EXPECT_EQ(browser.text("#legend span"), "context|tensors");
    browser.hover("#plot", 0.8);
    EXPECT_THAT(browser.text(kPlaces), Not(HasSubstr("train.py:30")));
    EXPECT_THAT(browser.text("#moment-title"), HasSubstr("GPU 75% busy"));
    browser.hover("#view-title", 0.1);
    EXPECT_THAT(browser.text(kPlaces), HasSubstr("train.py:30"));

    const std::string whole = browser.text("#range");
    const std::string picture = browser.evaluate(kPixels);
    browser.drag("#plot", 0.5, 0.6);
    EXPECT_NE(browser.text("#range"), whole);
    EXPECT_TRUE(browser.evaluate(kPixels) != picture);
    browser.press("0");
    EXPECT_EQ(browser.text("#range"), whole);
    browser.press("+");
    EXPECT_NE(browser.text("#range"), whole);
    browser.press("End");
    EXPECT_EQ(browser.text("#lines td:first-child"), "400 MiB|480 MiB");
    browser.press("p");
    browser.press("ArrowRight");
    EXPECT_EQ(browser.text("#lines td:first-child"), "400 MiB|88.0 MiB");
  }

  void check_themes() {
    const auto background = [&] {
      return browser.evaluate("getComputedStyle(document.body).backgroundColor");
    };
    const std::string light = background();
    const std::string picture = browser.evaluate(kPixels);
    browser.prefer_dark();
    // The page hears of it a few frames later.
    for (int frame = 0; frame < 600 && background() == light; ++frame) {
      browser.evaluate("new Promise(requestAnimationFrame)");
    }
    EXPECT_NE(background(), light);
    EXPECT_TRUE(browser.evaluate(kPixels) != picture);
    browser.click("#theme");
    EXPECT_EQ(background(), light);
  }

  void check_chosen_moment() {
    const auto open_at = [&](const std::string& moment) {
      const std::string page = scratch / (moment + ".html");
      const Result result =
          scratch.run({vramtrace(), "report", "trace", "--at", moment, "--html", page});
      browser.open(page);
      return result.out;
    };
    open_at("end");
    EXPECT_THAT(browser.text("#moment-title"), StartsWith("At the end"));
    // By then 10 steps have each kept 8 MiB.
    EXPECT_THAT(open_at("0.1"), HasSubstr("80.0 MiB"));
    EXPECT_THAT(browser.text("#moment-title"), StartsWith("At 0.1 s: "));
    EXPECT_THAT(browser.text("#lines td:first-child"), StartsWith("400 MiB|80.0 MiB"));
    EXPECT_THAT(browser.text("#roles"), HasSubstr("other 480 MiB"));
    browser.click("#to-peak");
    EXPECT_THAT(browser.text("#roles"), HasSubstr("other 2.5 GiB"));
    browser.click("#to-chosen");
    EXPECT_THAT(browser.text("#moment-title"), StartsWith("At 0.1 s: "));
  }

  // The formatter checks the styles' syntax; only a browser knows their properties and values.
  void check_styles() {
    EXPECT_EQ(browser.evaluate(R"(
      [...document.querySelector("style").textContent.matchAll(/^ +([\w-]+):\s([^;{]+);/gm)]
        .filter(([, name, value]) => !CSS.supports(name, value.replace("!important", "")))
        .map(([declaration]) => declaration))"),
              "");
  }

  Scratch scratch;
  Browser browser;
};

TEST_F(Page, AnswersToMouseAndKeyboard) {
  for (uint16_t rank = 0; rank < 2; ++rank) {
    TraceBuilder builder(100 + rank);
    builder.set_rank(rank);
    train(builder, rank, 60);
    builder.write(scratch / "trace");
  }
  open("trace");
  check_findings_and_map();
  check_table_and_flame();
  check_timeline();
  check_themes();
  check_styles();
  check_chosen_moment();
}

TEST_F(Page, ShowsOddTracesAsTheyAre) {
  const std::string markup =
      "</script><img src=x onerror=alert(1)><!-- data --><!--<script>&lt;\"'";
  TraceBuilder named;
  const uint32_t stack = named.stack({{{"/job/" + markup + ".py", 1, markup + "\xff"}}});
  named.open_context(0, stack);
  for (int step = 0; step < 60; ++step) {
    named.allocate(stack, 8 * kMiB);
    named.temporary(named.line(2));
    named.work(stack, 0);
  }
  named.mark_scope(Mark::kScope, markup);
  named.temporary(stack, 300 * kMiB);
  named.mark_scope(Mark::kScopeEnd, markup);
  named.temporary(stack, 900 * kMiB);
  named.add({.amount = 20480 * kMiB, .stack = stack, .op = Op::kFail});
  named.write(scratch / "named", TraceBuilder::Ending::kCrash);
  open("named");
  EXPECT_THAT(browser.text(".finding .blamed"), HasSubstr(markup + ".py:1 in " + markup));
  EXPECT_THAT(browser.text("#lines"), HasSubstr(markup + ".py:1 in " + markup));
  EXPECT_THAT(browser.text("#flame"), HasSubstr("<img src=x onerror=alert(1)>"));
  EXPECT_EQ(browser.count("img, main script"), 0);
  EXPECT_THAT(browser.evaluate("document.querySelector('.flag.failure').title"),
              HasSubstr("Allocation failed: 20.0 GiB at /job/" + markup));
  EXPECT_THAT(browser.text("#scope-rows td"), StartsWith(markup + "|1|300 MiB|"));
  browser.click("#scope-rows button");
  EXPECT_THAT(browser.text("#lines td:first-child"), StartsWith("780 MiB"));

  TraceBuilder capped;
  train(capped, 0, 60);
  remove(capped.write(scratch / "capped") / "events-1");
  open("capped");
  EXPECT_THAT(browser.text("#view-note"), HasSubstr("dropped"));
  EXPECT_THAT(browser.text(kPlaces), StartsWith("/job/train.py:30"));
  browser.hover("#plot", 0.4);
  EXPECT_THAT(browser.text("#moment-note"), HasSubstr("not kept"));
  EXPECT_EQ(browser.text(kPlaces), "");

  ASSERT_EQ(scratch.run({vramtrace(), "run", "-o", "empty", "--", "true"}).status, 0);
  open("empty");
  EXPECT_EQ(browser.text("#headline"), "nothing was recorded");
  EXPECT_THAT(browser.text("#warnings"), HasSubstr("no process of the job used CUDA"));
}

TEST_F(Page, HoldsAThousandRanks) {
  for (uint32_t rank = 0; rank < 1024; ++rank) {
    TraceBuilder builder(1000 + rank);
    builder.set_rank(rank);
    train(builder, rank % 2, 12);
    builder.write(scratch / "trace");
  }
  open("trace");
  EXPECT_LT(std::filesystem::file_size(scratch / "trace.html"), 5 * kMiB);
  EXPECT_EQ(browser.count("button.stray"), 512);
  browser.click(".host:last-child button.cell:last-child");
  EXPECT_THAT(browser.text("#view-title"), HasSubstr("rank 1023"));
  EXPECT_THAT(browser.text("#view-note"), HasSubstr("at the peak and the end only"));
  EXPECT_EQ(browser.text("#lines td:first-child"), "2.0 GiB|400 MiB|88.0 MiB");
}

TEST(PageFile, ThatCannotBeWrittenIsAnErrorWithItsCause) {
  const Scratch scratch;
  TraceBuilder().write(scratch / "trace");
  for (const auto& [path, cause] : {std::pair("missing/page.html", "No such file or directory"),
                                    std::pair("/dev/full", "No space left on device")}) {
    const Result result = scratch.run({vramtrace(), "report", "trace", "--html", path});
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, HasSubstr(std::string(path) + ": " + cause));
  }
}

}  // namespace

}  // namespace vramtrace::test
