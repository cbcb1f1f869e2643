// A verdict must survive what does not matter. Each made-up job is run with many numbers of steps
// and sizes, on a slow machine, under the size cap, in a library and with --user-code.
#include <deque>
#include <functional>
#include <random>

#include "proto/format.h"
#include "tests/analyzer/trace_fixture.h"

namespace vramtrace::test {
namespace {

// Line 10 is the one to blame.
class Sketch : public TraceBuilder {
 public:
  Sketch(std::string file, std::string function)
      : file_(std::move(file)), function_(std::move(function)) {
    open_context(0, at(1));
  }

  uint32_t at(uint32_t number, std::vector<PythonFrame> inner = {}, const std::string& op = "") {
    inner.insert(inner.end(), {{file_, number, function_}, {"/job/main.py", 3}});
    return stack({.python = inner, .operator_name = op});
  }
  uint32_t layer(uint32_t number) {
    return at(number, {{kPackages + "torch/nn/modules/linear.py", 1, "forward"},
                       {kPackages + "torch/nn/modules/module.py", 2, "_call_impl"}});
  }
  std::vector<Event> build(uint64_t bytes, uint32_t number = 10) {
    const uint32_t weights = at(number, {{kPackages + "torch/nn/modules/module.py", 3, "_apply"}});
    return {allocate(weights, bytes / 2), allocate(weights, bytes / 2)};
  }
  void step(uint64_t model = 1) {
    call_model(4, model);
    free_all({allocate(layer(4), kMiB), allocate(layer(4), kMiB), allocate(layer(4), kMiB)});
    backward(5);
  }
  void free_all(const std::vector<Event>& blocks, uint32_t stack = 0) {
    for (const Event& block : blocks) free(block, stack);
  }

 private:
  std::string file_;
  std::string function_;
};

struct Scenario {
  const char* name;
  const char* fix;  // A part of it. Null for a healthy job.
  bool has_rate;    // Of `bytes` in each of `steps`.
  std::function<void(Sketch&, int steps, uint64_t bytes)> run;
};

void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }

void run_folds(Sketch& job, int steps, uint64_t bytes, const auto& after_each) {
  for (int fold = 0; fold < 2 + steps % 4; ++fold) {
    const std::vector<Event> model = job.build(32 * bytes);
    for (int step = 0; step < steps / 4; ++step) job.step(fold + 1);
    after_each(model);
  }
}

const Scenario kScenarios[] = {
    {"KeptTensors", "find what keeps these tensors", true,
     [](Sketch& job, int steps, uint64_t bytes) {
       while (steps-- > 0) {
         job.temporary(job.at(10), 50 * bytes);
         job.allocate(job.at(10), bytes);
         job.step();
       }
     }},
    {"KeptOutputs", "this call's result", true,
     [](Sketch& job, int steps, uint64_t bytes) {
       for (int step = 0; step < steps; ++step) {
         job.call_model(10);
         if (step == 0) job.allocate(job.layer(10), 32 * kMiB);  // A workspace.
         const Event hidden = job.allocate(job.layer(10), 3 * bytes);
         job.allocate(job.layer(10), bytes);
         job.free(hidden);
       }
     }},
    {"KeptUntilTrainingReturns", "find what keeps", true,
     [](Sketch& job, int steps, uint64_t bytes) {
       std::vector<Event> kept;
       while (steps-- > 0) {
         kept.push_back(job.allocate(job.at(10), bytes));
         job.step();
       }
       job.free_all(kept, job.stack({{{"/job/main.py", 3}}}));
       for (int batch = 0; batch < 30; ++batch) job.temporary(job.at(30));
     }},
    {"Concatenation", "torch.cat", true,
     [](Sketch& job, int steps, uint64_t bytes) {
       Event all = job.allocate(job.at(9), 512);
       for (int step = 1; step <= steps; ++step) {
         job.step();
         job.free(std::exchange(all, job.allocate(job.at(10, {}, "cat"), step * bytes)));
         job.temporary(job.at(11), step * bytes);
       }
     }},
    {"KeptFolds", "drop each copy", false,
     [](Sketch& job, int steps, uint64_t bytes) { run_folds(job, steps, bytes, [](auto&) {}); }},
    {"FreedFolds", nullptr, false,
     [](Sketch& job, int steps, uint64_t bytes) {
       run_folds(job, steps, bytes, [&](auto& model) { job.free_all(model); });
     }},
    {"FoldsThatVoteAtTheEnd", nullptr, false,
     [](Sketch& job, int steps, uint64_t bytes) {
       uint64_t models = 0;
       run_folds(job, steps, bytes, [&](auto&) { ++models; });
       while (models > 0) job.call_model(20, models--);
     }},
    {"ModelsBuiltFirst", nullptr, false,
     [](Sketch& job, int steps, uint64_t bytes) {
       for (int model = 0; model < 5; ++model) job.build(32 * bytes);
       for (int step = 0; step < steps * 5; ++step) job.step(step % 5 + 1);
     }},
    {"AListThatIsFilledOnce", nullptr, false,
     [](Sketch& job, int steps, uint64_t bytes) {
       while (steps-- > 0) job.allocate(job.at(10), bytes);
       job.temporary(job.at(11));
     }},
    {"AFullBuffer", nullptr, false,
     [](Sketch& job, int steps, uint64_t bytes) {
       std::deque<Event> buffer;
       for (int step = 0; step < steps + 5; ++step) {
         buffer.push_back(job.allocate(job.at(10), bytes));
         if (step >= steps) job.free(buffer.front()), buffer.pop_front();
         job.step();
       }
     }},
    {"RisingInputs", nullptr, false,
     [](Sketch& job, int steps, uint64_t bytes) {
       Event batch = job.allocate(job.at(9), 512);
       for (int step = 1; step <= steps; ++step) {
         job.free(std::exchange(batch, job.allocate(job.at(10, {}, "cat"), step * bytes)));
         job.call_model(11);
         job.temporary(job.layer(11), step * bytes);
       }
     }},
};

class Sweep : public testing::TestWithParam<Scenario> {};

TEST_P(Sweep, GivesOneVerdict) {
  const Scenario& scenario = GetParam();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  for (int steps = 20; steps < 120; steps += 3) {
    const uint64_t bytes = 4 * kMiB + random() % 64 * kMiB / 16;
    const uint32_t choices = random();
    const auto chosen = [&](int bit) { return (choices >> bit & 1) != 0; };
    SCOPED_TRACE(testing::Message()
                 << steps << " steps of " << bytes << ", choices " << choices % 64);
    Sketch sketch(chosen(0) ? kPackages + "trainer/optim/load.py" : "/job/train.py",
                  chosen(1) ? "__init__" : "load");
    if (chosen(2)) sketch.slow_down(40);
    scenario.run(sketch, steps, bytes);
    if (chosen(3)) sketch.start_segment();
    const Scratch scratch;
    const auto folder = sketch.write(scratch.path());
    if (chosen(3)) remove(folder / (std::string(format::kSegmentPrefix) + "1"));
    LoadOptions options;
    if (chosen(4)) options.user_code = {chosen(5) ? "torch" : "trainer"};

    const Job job = load_job({scratch.path()}, options);
    const Findings findings = find_all(job);
    ASSERT_EQ(job.processes.at(0)->dropped_events > 0, chosen(3));
    ASSERT_EQ(findings.size(), scenario.fix != nullptr ? 1 : 0);
    if (findings.empty()) continue;
    EXPECT_EQ(findings[0].severity, Severity::kWarning);
    EXPECT_EQ(findings[0].blame.lines.first->line, 10);
    EXPECT_THAT(findings[0].fix, HasSubstr(scenario.fix));
    if (!scenario.has_rate) continue;
    EXPECT_NEAR(findings[0].figures.at("bytes_per_step"), bytes, bytes / 20.0);
    EXPECT_EQ(findings[0].figures.at("steps"), steps);
  }
}

INSTANTIATE_TEST_SUITE_P(MadeUp, Sweep, testing::ValuesIn(kScenarios),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace vramtrace::test
