// Runs scripts/test-gpu from a bundle, on the simulator, so that it works when a GPU turns up.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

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

  Result test_gpu(const Arguments& options, Environment environment = {}) const {
    environment["PATH"] = std::filesystem::path(NVCC).parent_path().string() + ":/usr/bin:/bin";
    Arguments all = options + Arguments{"--logs", "logs"};
    if (!std::ranges::count(options, "--time-limit")) all = all + Arguments{"--time-limit", "550"};
    return scratch_.run(Arguments{"bundle/scripts/test-gpu"} + all, environment);
  }

 private:
  Scratch scratch_;
};

TEST_F(GpuBundle, LongPassesOnTheSimulatorWithTorch) {
  const Result result = test_gpu({"--simulate", "1", "--quick", "--python", torch_python()});
  EXPECT_EQ(result.status, 0) << result.out << result.err;
  for (const char* row :
       {"Doctor: Driver +\\| ok", "static: Retain and cuMemAlloc are hooked +\\| ok",
        "CUDA 12: calls open the contexts we expect +\\| ok", "most tensor bytes +\\| ok",
        "the total is nvidia-smi's +\\| ok", "held by array +\\| ok", "4 runs of 1 samples +\\| ok",
        "skipped \\| needs 2 GPUs: stray_context", "Step time .*\\| noted", "on SIMULATED GPUs"}) {
    EXPECT_THAT(result.out, ContainsRegex(row));
  }
}

TEST_F(GpuBundle, LongPassesEveryCheckOnTwoSimulatedGpus) {
  const Result result = test_gpu({"--simulate", "2", "--python", torch_python()});
  EXPECT_EQ(result.status, 0) << result.out << result.err;
  for (const char* row : {"held by multicast +\\| ok", "cudaMallocAsync: most tensor bytes +\\| ok",
                          "skipped \\| needs kernels of a given length: deep_queue"}) {
    EXPECT_THAT(result.out, ContainsRegex(row));
  }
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
  const Result result = test_gpu({}, {{"CUDA_VISIBLE_DEVICES", ""}});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, ContainsRegex("GPUs +\\| FAILED"));
  EXPECT_THAT(result.out, HasSubstr("0 ok"));
}

}  // namespace
}  // namespace vramtrace::test
