// Contexts: their sizes, their later growth, their GPUs' numbers, and CUPTI as a second witness.
#include "tests/accounting/recording.h"

namespace vramtrace::test {
namespace {

using testing::HasSubstr;

Recording scenario(const std::string& name, const Conditions& conditions = {}) {
  return Recording({job_path("scenarios"), name}, conditions);
}

Conditions nvml(const std::string& mode) { return {.environment = {{"VRAMTRACE_SIM_NVML", mode}}}; }

void expect_context(const Json& gpu, int64_t bytes, bool estimated) {
  EXPECT_EQ(gpu["context"]["bytes"], bytes);
  EXPECT_EQ(gpu["context"]["estimated"], estimated);
}

TEST(ContextSize, IsMeasuredWhileANeighbourAllocates) {
  for (const char* mode : {"", "host-pids", "mig"}) {
    SCOPED_TRACE(mode);
    expect_context(scenario("busy_neighbour", nvml(mode)).gpu(0), kContext, false);
  }
}

TEST(ContextSize, IsAnEstimateWhereNvmlHasOnlyTheDevicesFigure) {
  const Recording run = scenario("busy_neighbour", nvml("wsl"));
  EXPECT_EQ(run.gpu(0)["context"]["estimated"], true);
  EXPECT_THAT(run.text_report(), HasSubstr("context about"));
}

TEST(ContextSize, IsMeasuredWhenRanksStartTogether) {
  const Recording run = scenario("ranks_together");
  for (const size_t rank : {0, 1}) expect_context(run.gpu(0, rank), kContext, false);
}

TEST(ContextSize, IsAnEstimateWhenRanksStartTogetherAndCannotBeToldApart) {
  for (const char* mode : {"host-pids", "zero-memory", "wsl"}) {
    SCOPED_TRACE(mode);
    const Recording run = scenario("ranks_together", nvml(mode));
    for (const size_t rank : {0, 1}) expect_context(run.gpu(0, rank), kContext, true);
    EXPECT_THAT(run.warnings(), HasSubstr("context sizes are estimates"));
  }
}

TEST(ContextSize, IsMeasuredWhenThreadsStartTogether) {
  for (const char* mode : {"", "host-pids"}) {
    SCOPED_TRACE(mode);
    const Recording run = scenario("threads_together", nvml(mode));
    expect_context(run.gpu(0), kContext, false);
    EXPECT_EQ(run.gpu(0)["end"]["total_bytes"], kContext);
  }
}

TEST(ContextSize, OfASecondContextLeavesOutWhatTheFirstHolds) {
  for (const char* mode : {"", "host-pids", "wsl"}) {
    EXPECT_EQ(scenario("second_context", nvml(mode)).gpu(0)["end"]["context_bytes"], 2 * kContext)
        << mode;
  }
}

TEST(Nvml, EachWayOfFallingShortDegradesWithANote) {
  struct Case {
    const char* mode;
    Json context;
    Json unattributed;
    const char* note;
  };
  for (const Case& expected :
       {Case{"host-pids", kContext, 0, "[]"},
        Case{"zero-memory", kContext, nullptr, "no figure for this process"},
        Case{"wsl", kContext, nullptr, "no figure for this process"},
        Case{"mig", kContext, 0, "MIG"}, Case{"missing", nullptr, nullptr, "libnvidia-ml.so.1"}}) {
    SCOPED_TRACE(expected.mode);
    const Recording run = scenario("each_gpu", nvml(expected.mode));
    const Json& end = run.gpu(1)["end"];
    EXPECT_EQ(end["direct_bytes"], 4 * kMiB);
    EXPECT_EQ(end["context_bytes"], expected.context);
    EXPECT_EQ(end["unattributed_bytes"], expected.unattributed);
    EXPECT_THAT(run.warnings(), HasSubstr(expected.note));
    EXPECT_EQ(run.job.err, "");
  }
}

TEST(Numbering, FollowsNvidiaSmiWhateverTheOrderAndVisibility) {
  // By default CUDA puts the best GPU first: here 1, 2, 0.
  const std::map<Environment, std::vector<int>> indexes_by_ordinal = {
      {{}, {1, 2, 0}},
      {{{"CUDA_DEVICE_ORDER", "PCI_BUS_ID"}}, {0, 1, 2}},
      {{{"CUDA_VISIBLE_DEVICES", "2,0"}}, {0, 1}},
      {{{"CUDA_VISIBLE_DEVICES", "2,0"}, {"CUDA_DEVICE_ORDER", "PCI_BUS_ID"}}, {2, 0}},
      {{{"CUDA_VISIBLE_DEVICES", "GPU-a2,7,GPU-a0"}}, {2}},
      {{{"CUDA_VISIBLE_DEVICES", "MIG-22"}, {"VRAMTRACE_SIM_NVML", "mig"}}, {2}}};
  for (const auto& [environment, indexes] : indexes_by_ordinal) {
    SCOPED_TRACE(testing::PrintToString(environment));
    const Recording run = scenario(
        "each_gpu", {.machine = {"--memory", "4GiB,16GiB,8GiB"}, .environment = environment});
    EXPECT_EQ(run.report["processes"][0]["gpus"].size(), indexes.size());
    for (size_t ordinal = 0; ordinal < indexes.size(); ++ordinal) {
      EXPECT_EQ(run.gpu(indexes[ordinal])["ordinal"], ordinal);
      EXPECT_EQ(run.gpu(indexes[ordinal])["end"]["total_bytes"], run.charged(indexes[ordinal]));
    }
  }
}

TEST(PrivateCreation, StillHasItsLineAndSize) {
  const Conditions conditions = {.machine = {"--gpus", "3"},
                                 .environment = {{"VRAMTRACE_SIM_PRIVATE_RETAIN", "1"}}};
  for (const char* job : {"scenarios", "scenarios_static"}) {
    SCOPED_TRACE(job);
    const Recording run({job_path(job), "implicit_contexts"}, conditions);
    EXPECT_THAT(source_of(run.gpu(0)["context"]), HasSubstr("cudaMemGetInfo"));
    EXPECT_THAT(source_of(run.gpu(2)["context"]), HasSubstr("cudaSetDevice"));
    // A static runtime then makes no public call at all for a context that it does not bind.
    const bool is_static = job != std::string("scenarios");
    EXPECT_EQ(source_of(run.gpu(1)["context"]), is_static ? "" : "MUST(cudaInitDevice(1, 0, 0));");
    for (const int gpu : {0, 1, 2}) {
      expect_context(run.gpu(gpu), kContext, false);
      EXPECT_EQ(run.gpu(gpu)["context"]["discovered"], true);
    }
  }
}

TEST(PrivateCreation, IsMeasuredWithoutThePoolThatItsCallGrew) {
  const Recording run =
      scenario("pool_after_reset", {.environment = {{"VRAMTRACE_SIM_PRIVATE_RETAIN", "1"}}});
  const Json& end = run.gpu(0)["end"];
  EXPECT_EQ(end["context_bytes"], kContext);
  EXPECT_EQ(end["total_bytes"], kContext + 64 * kMiB);
}

constexpr int64_t kModule = 40 * kMiB;
constexpr int64_t kStacks = int64_t{1024} * 2048 * 108;  // 1 KiB more for every resident thread.

Conditions with_modules(const Arguments& options) {
  return {.options = options,
          .environment = {{"VRAMTRACE_SIM_MODULE_SIZE", std::to_string(kModule)}}};
}

TEST(HiddenGrowth, IsUnattributedAtItsTimeAndNearItsLine) {
  const Recording run = scenario("hidden_growth", with_modules({}));
  const Json& gpu = run.gpu(0);
  EXPECT_EQ(gpu["end"]["unattributed_bytes"], kStacks + 2 * kModule);
  EXPECT_EQ(gpu["end"]["total_bytes"], run.printed());
  const Json& growth = gpu["hidden_growth"];
  ASSERT_EQ(growth.size(), 3) << growth;
  EXPECT_EQ(bytes_at(growth, "cuCtxSetLimit"), kStacks);
  EXPECT_EQ(bytes_at(growth, "cuLaunchKernel"), kModule);
  EXPECT_EQ(bytes_at(growth, "cuMemAlloc"), kModule);
  EXPECT_EQ(growth[1]["evidence"], "after-call");
  EXPECT_EQ(growth[2]["evidence"], "sampled");
  EXPECT_GE(growth[2]["seconds"].get<double>(), growth[1]["seconds"].get<double>() + 0.3);
  EXPECT_THAT(run.text_report(), testing::ContainsRegex("40.0 MiB.* near .*cuMemAlloc"));
}

TEST(Cupti, ExplainsGrowthByAModulesLoad) {
  const Recording run = scenario("hidden_growth", with_modules({"--cupti"}));
  EXPECT_EQ(run.gpu(0)["context"]["seen_by_cupti"], true);
  const Json& growth = run.gpu(0)["hidden_growth"].at(1);
  EXPECT_THAT(source_of(growth), HasSubstr("cuLaunchKernel"));
  EXPECT_EQ(growth["evidence"], "module-load");
  EXPECT_EQ(growth["bytes"], kModule);
}

TEST(Cupti, NamesTheLineOfAContextThatNoPublicCallReveals) {
  const Recording run({job_path("scenarios_static"), "implicit_contexts"},
                      {.machine = {"--gpus", "3"},
                       .options = {"--cupti"},
                       .environment = {{"VRAMTRACE_SIM_PRIVATE_RETAIN", "1"}}});
  EXPECT_THAT(source_of(run.gpu(1)["context"]), HasSubstr("cudaInitDevice"));
  EXPECT_EQ(run.report["processes"][0]["gpus"].size(), 3);
}

TEST(Cupti, StepsAsideForAnotherSubscriber) {
  const Recording run = scenario("profiler_first", {.options = {"--cupti"}});
  EXPECT_EQ(run.printed(), 0);
  EXPECT_THAT(run.job.err, HasSubstr("another profiler"));
  EXPECT_THAT(run.warnings(), HasSubstr("another profiler"));
  expect_context(run.gpu(0), kContext, false);
}

TEST(Cupti, IsTheJobsOwnCopyAndIsLeftAloneByDefault) {
  constexpr int kHasSubscriber = 39;
  EXPECT_EQ(scenario("own_cupti", {.options = {"--cupti"}}).printed(), kHasSubscriber);
  EXPECT_EQ(scenario("own_cupti").printed(), 0);
}

// It then refuses a driver that is not NVIDIA's, and recording goes on.
TEST(Cupti, NvidiasLibraryLoadsAndHasEverySymbolUsed) {
  const Recording run = scenario(
      "each_gpu", {.options = {"--cupti"},
                   .environment = {{"VRAMTRACE_SIM_KEEP", "libcupti"},
                                   {"LD_LIBRARY_PATH", cache_path("cuda/nvidia/cu13/lib")}}});
  EXPECT_THAT(run.warnings(), HasSubstr("without CUPTI: it answered with error"));
  expect_context(run.gpu(0), kContext, false);
}

}  // namespace
}  // namespace vramtrace::test
