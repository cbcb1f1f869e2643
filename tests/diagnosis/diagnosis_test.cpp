// What the samples' marks cannot express, on real PyTorch over the simulator.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/support/command.h"
#include "tests/support/report.h"

namespace vramtrace::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;

class TorchDiagnosis : public testing::Test {
 protected:
  Result record(const std::string& trace, const std::string& script, const Arguments& machine,
                const Environment& environment = {}) const {
    Result result = scratch.run(Arguments{vramtrace(), "simulate"} + machine +
                                    Arguments{"--", vramtrace(), "run", "-o", trace, "--",
                                              torch_python(), source_path(script)},
                                environment);
    EXPECT_EQ(result.status, 0) << result.err;
    return result;
  }

  Scratch scratch;
};

TEST_F(TorchDiagnosis, SplitsTensorsAsTheModelImpliesAndFindsTheStep) {
  const Result run = record("trace", "tests/diagnosis/train.py", {"--gpus", "2"});
  const json sizes = json::parse(run.out);
  const json process = json_report(scratch, "trace").at("processes").at(0);
  EXPECT_EQ(process.at("loop").at("steps"), 12);
  EXPECT_THAT(run.err, HasSubstr("optimizer state"));

  for (const size_t gpu : {0, 1}) {
    for (const char* moment : {"peak", "end"}) {
      SCOPED_TRACE(std::string(moment) + " on GPU " + std::to_string(gpu));
      const json& account = process.at("gpus").at(gpu).at(moment);
      const json& roles = account.at("tensor_roles");
      int64_t sum = 0;
      for (const json& bytes : roles) sum += bytes.get<int64_t>();
      EXPECT_EQ(account.at("tensor_bytes"), sum);
      EXPECT_EQ(roles.at("parameters"), sizes[gpu].at("parameters"));
      EXPECT_EQ(roles.at("optimizer_state"), sizes[gpu].at("optimizer_state"));
      EXPECT_EQ(roles.at("other"), sizes[gpu].at("data"));
    }
    const json& end = process.at("gpus").at(gpu).at("end").at("tensor_roles");
    EXPECT_EQ(end.at("gradients"), sizes[gpu].at("parameters"));
    EXPECT_EQ(end.at("activations"), 0);
  }
  const json& in_step = process.at("gpus").at(0).at("peak").at("tensor_roles");
  EXPECT_EQ(in_step.at("gradients"), sizes[0].at("parameters"));
  EXPECT_EQ(in_step.at("activations"), 0);
  EXPECT_GE(in_step.at("workspaces"), sizes[0].at("parameters"));  // Adam's denominators.
  const json& in_backward = process.at("gpus").at(1).at("peak").at("tensor_roles");
  EXPECT_GE(in_backward.at("activations"), sizes[1].at("saved"));
  EXPECT_LE(in_backward.at("gradients"), sizes[1].at("parameters").get<int64_t>() / 6);
}

// The samples test runs this script with long kernels, and it is quiet then.
TEST_F(TorchDiagnosis, GapsInLaunchesAreAStallWhenKernelsAreShort) {
  const Result run = record("trace", "samples/pytorch/healthy/deep_queue.py",
                            {"--gpus", "1", "--kernel-time", "10us"});
  const json finding = json_report(scratch, "trace").at("findings").at(0);
  EXPECT_EQ(finding.at("kind"), "stall");
  EXPECT_EQ(finding.at("severity"), "warning");
  EXPECT_THAT(finding.at("site").at("source").get<std::string>(), HasSubstr("staging.cuda("));
  EXPECT_THAT(finding.at("details").dump(), HasSubstr("Memory is not the cause"));
}

TEST_F(TorchDiagnosis, DiffExplainsTwoMachines) {
  const std::string script = "samples/pytorch/healthy/two_machines.py";
  record("one", script, {"--gpus", "1", "--context-size", "343MiB"});
  record("other", script, {"--gpus", "1", "--memory", "40GiB", "--context-size", "720MiB"},
         {{"PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:64"}});
  const json diff = json::parse(scratch.run({vramtrace(), "diff", "one", "other", "--json"}).out);
  const json& gpu = diff.at("gpus").at(0);
  EXPECT_EQ(gpu.at("before").at("tensor_bytes"), gpu.at("after").at("tensor_bytes"));
  EXPECT_LT(gpu.at("before").at("cached_bytes"), gpu.at("after").at("cached_bytes"));
  EXPECT_EQ(gpu.at("before").at("context_bytes"), 343 * kMiB);
  EXPECT_EQ(gpu.at("after").at("context_bytes"), 720 * kMiB);
  EXPECT_EQ(diff.at("environment"), json::parse(R"([
    {"name": "PYTORCH_CUDA_ALLOC_CONF", "before": null, "after": "max_split_size_mb:64"},
    {"name": "gpu-memory", "before": "16.0 GiB", "after": "40.0 GiB"}])"));

  const std::string text = scratch.run({vramtrace(), "diff", "one", "other"}).out;
  EXPECT_THAT(text, HasSubstr("equal  tensors"));
  EXPECT_THAT(text, HasSubstr("+377 MiB  context"));
  EXPECT_THAT(text, HasSubstr("simulated"));

  const Result missing = scratch.run({vramtrace(), "diff", "one", "nowhere"});
  EXPECT_EQ(missing.status, 2);
  EXPECT_THAT(missing.err, HasSubstr("nowhere"));
}

}  // namespace
}  // namespace vramtrace::test
