// Runs scripts/test-gpu from a bundle, on the simulator, so that it works when a GPU turns up.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <initializer_list>

#include "tests/support/command.h"

namespace vramtrace::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class GpuBundle : public testing::Test {
 protected:
  void SetUp() override {
    const Result made = scratch_.run({source_path("tests/gpu/make_bundle.sh"), build_path(""),
                                      build_path(""), scratch_ / "made"},
                                     {{"VRAMTRACE_CACHE", cache_path("")}});
    ASSERT_EQ(made.status, 0) << made.err;
    std::filesystem::rename(scratch_ / "made", scratch_ / "bundle");
  }

  // On the simulator there is no time limit, so a busy machine only makes it slower.
  Result test_gpu(const Arguments& options, Environment environment = {}) const {
    environment["PATH"] = std::filesystem::path(NVCC).parent_path().string() + ":" +
                          (built_with_conda() ? cache_path("release/bin:") : "") + "/usr/bin:/bin";
    return scratch_.run(
        Arguments{"bundle/scripts/test-gpu"} + options + Arguments{"--logs", "logs"}, environment);
  }

 private:
  Scratch scratch_;
};

void expect_rows(const Result& result, std::initializer_list<const char*> rows) {
  for (const char* row : rows) EXPECT_THAT(result.out, ContainsRegex(row));
}

TEST_F(GpuBundle, LongPassesOnTheSimulatorWithTorch) {
  const Result result = test_gpu({"--simulate", "1", "--quick", "--python", torch_python()});
  EXPECT_EQ(result.status, 0) << result.out << result.err;
  expect_rows(
      result,
      {"Doctor: Driver +\\| ok", "static: Retain and cuMemAlloc are hooked +\\| ok",
       "CUDA 12: calls open the contexts we expect +\\| ok", "most tensor bytes +\\| ok",
       "little is unattributed +\\| ok", "cuDNN's bytes have their owner +\\| ok",
       "kernel count is torch.profiler's +\\| ok", "NCCL: no false alarm +\\| ok",
       "the running job names it +\\| ok", "CuPy +\\| skipped \\| it has NVIDIA's runtime",
       "A failure at a launch +\\| ok", "held by array +\\| ok", "4 runs of 1 samples +\\| ok",
       "skipped \\| needs 2 GPUs: stray_context", "Step time .*\\| noted", "on SIMULATED GPUs"});
}

// tests/samples runs the other samples. Some are judged by their pace, which a busy machine
// changes.
TEST_F(GpuBundle, LongPassesEveryOtherCheckOnTwoSimulatedGpus) {
  const Result result =
      test_gpu({"--simulate", "2", "--python", cache_path("trainers/bin/python"), "--only",
                "^(?!Sample|Overhead)|deep_queue|device_guard|pinned_segment"});
  EXPECT_EQ(result.status, 0) << result.out << result.err;
  expect_rows(result,
              {"held by multicast +\\| ok", "cudaMallocAsync: most tensor bytes +\\| ok",
               "torch.compile with graphs: most tensor bytes +\\| ok",
               "generate..: no false alarm +\\| ok", "ResNet: direct bytes have owners +\\| ok",
               "checkpointing fits, and frees what it promised +\\| ok",
               "First use: sort +\\| noted", "figure for the total is within the margin +\\| ok",
               "6 runs of 2 samples +\\| ok", "needs kernels of a given length: deep_queue"});
}

TEST_F(GpuBundle, LongRunsHealthySamplesOfTwoGpusOnOne) {
  const Result result = test_gpu({"--simulate", "1", "--python", torch_python(), "--only",
                                  "train_ddp|teacher_student|two_machines"});
  EXPECT_EQ(result.status, 0) << result.out << result.err;
  expect_rows(result, {"3 runs of 3 samples +\\| ok", " 0 skipped"});
}

TEST_F(GpuBundle, LongFailsWhenPytorchTakesMemoryThatNoCallExplains) {
  const Result result =
      test_gpu({"--simulate", "1", "--python", torch_python(), "--only", "^PyTorch$"},
               {{"VRAMTRACE_SIM_MODULE_SIZE", std::to_string(200 << 20)}});
  EXPECT_EQ(result.status, 1);
  expect_rows(result, {"little is unattributed +\\| FAILED", "reserved bytes +\\| ok"});
}

TEST_F(GpuBundle, PassesWhereNvmlListsOnlyTheSandbox) {
  const Result result =
      test_gpu({"--simulate", "1", "--only", "Direct|Two processes", "--python", "/bin/false"},
               {{"VRAMTRACE_SIM_NVML", "gvisor"}});
  EXPECT_EQ(result.status, 0) << result.out << result.err;
  expect_rows(result, {"little is unattributed +\\| ok", "the other is blamed +\\| ok"});
}

TEST_F(GpuBundle, MeasuresTheSizesThatTheSimulatorWasGiven) {
  const Result result =
      test_gpu({"--simulate", "1", "--only", "Driver's sizes", "--python", "/bin/false"},
               {{"VRAMTRACE_SIM_MODULE_SIZE", std::to_string(3 << 20)},
                {"VRAMTRACE_SIM_STREAM_SIZE", std::to_string(1 << 20)},
                {"VRAMTRACE_SIM_EVENT_SIZE", "64"},
                {"VRAMTRACE_SIM_RESERVE", std::to_string(500 << 20)}});
  expect_rows(result, {"reserve: 500 MiB", "a primary context: 343 MiB", "a small module: 3 MiB",
                       "a stream: 1 MiB", "an event: 64 bytes"});
}

TEST_F(GpuBundle, ReportsAWrongAssumptionAndGoesOn) {
  const Result result = test_gpu(
      {"--simulate", "2", "--only", "13: first calls|Direct|Overhead", "--python", "/bin/false"},
      {{"VRAMTRACE_SIM_PRIVATE_RETAIN", "1"}});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, ContainsRegex("each context is seen as it opens +\\| FAILED"));
  EXPECT_THAT(result.out, ContainsRegex("calls open the contexts we expect +\\| ok"));
  EXPECT_THAT(result.out, ContainsRegex("plain and pooled bytes +\\| ok"));
  EXPECT_THAT(result.out, ContainsRegex("Overhead +\\| skipped"));
}

TEST_F(GpuBundle, FailsAndSaysWhyWhenTimeRunsOut) {
  const Result result = test_gpu({"--simulate", "1", "--time-limit", "0"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("Time ran out, with a load of"));
}

TEST_F(GpuBundle, FailsWithoutAGpu) {
  const Result result = test_gpu({"--time-limit", "inf"}, {{"CUDA_VISIBLE_DEVICES", ""}});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, ContainsRegex("GPUs +\\| FAILED"));
  EXPECT_THAT(result.out, HasSubstr("0 ok"));
}

}  // namespace
}  // namespace vramtrace::test
