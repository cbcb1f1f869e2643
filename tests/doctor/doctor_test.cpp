#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/command.h"

namespace vramtrace::test {
namespace {

namespace fs = std::filesystem;
using testing::ContainsRegex;
using testing::HasSubstr;

// The doctor's output, with nothing on the PATH but `python`, if one is given.
std::string doctor(const Arguments& launcher, Environment environment = {},
                   const std::string& python = "") {
  const Scratch scratch;
  const Scratch temporary;
  const Scratch programs;
  if (!python.empty()) {
    fs::permissions(programs.write("python", "#!/bin/sh\nexec " + python + " \"$@\"\n"),
                    fs::perms::owner_all);
  }
  environment["PATH"] = programs.path();
  environment["TMPDIR"] = temporary.path();
  const Result result = scratch.run(launcher + Arguments{vramtrace(), "doctor"}, environment);
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.err, "");
  EXPECT_TRUE(fs::is_empty(scratch.path()) && fs::is_empty(temporary.path()));
  return result.out;
}

Arguments simulated(const Arguments& options = {}) {
  return Arguments{vramtrace(), "simulate"} + options + Arguments{"--"};
}

TEST(Doctor, SeesEveryLevelOfPyTorch) {
  const std::string out =
      doctor(simulated({"--gpus", "2", "--context-size", "500MiB"}), {}, torch_python());
  EXPECT_THAT(out, HasSubstr("The GPUs are simulated"));
  for (const std::string level :
       {"Driver", "NVML", "Native stacks", "Python", "PyTorch", "Runtime", "CUPTI"}) {
    EXPECT_THAT(out, ContainsRegex(level + " +yes"));
  }
  EXPECT_THAT(out, HasSubstr("GPU 0 of 2 visible"));
  EXPECT_THAT(out, HasSubstr("a context takes 500 MiB"));
}

TEST(Doctor, AcceptsTheFiguresOfPyTorchsAsyncAllocator) {
  EXPECT_THAT(
      doctor(simulated(), {{"PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync"}}, torch_python()),
      ContainsRegex("PyTorch +yes"));
}

TEST(Doctor, SaysThatThereIsNoGpuAndGoesOnWithTheSimulator) {
  // The variable hides the GPUs of a machine that has some.
  const std::string out = doctor({}, {{"CUDA_VISIBLE_DEVICES", ""}}, PYTHON " -I -S");
  EXPECT_THAT(out, ContainsRegex("Driver +no"));
  EXPECT_THAT(out, HasSubstr("--simulate"));
  EXPECT_THAT(out, ContainsRegex("NVML +untested"));
  EXPECT_THAT(out, HasSubstr("the rest was tested on the simulator"));
  EXPECT_THAT(out, ContainsRegex("Native stacks +yes"));
  EXPECT_THAT(out, ContainsRegex("Python +yes .*" PYTHON));
  EXPECT_THAT(out, ContainsRegex("PyTorch +untested +No module named 'torch'"));
}

TEST(Doctor, NamesAHiddenGpuAndAFullOne) {
  EXPECT_THAT(doctor(simulated(), {{"CUDA_VISIBLE_DEVICES", ""}}),
              ContainsRegex("Driver +no +cuInit.*\n.*CUDA_VISIBLE_DEVICES"));
  EXPECT_THAT(doctor(simulated({"--memory", "100MiB"})),
              ContainsRegex("Driver +no +cuDevicePrimaryCtxRetain.*memory"));
}

TEST(Doctor, SaysWhatNvmlCannotShow) {
  EXPECT_THAT(doctor(simulated(), {{"VRAMTRACE_SIM_NVML", "missing"}}), ContainsRegex("NVML +no"));
  EXPECT_THAT(doctor(simulated(), {{"VRAMTRACE_SIM_NVML", "wsl"}}),
              ContainsRegex("NVML +partly .*estimate"));
}

TEST(Doctor, SurvivesAMissingOrBrokenPython) {
  EXPECT_THAT(doctor(simulated()), ContainsRegex("Python +untested +no python"));
  const std::string out = doctor(simulated(), {}, "/bin/false");
  EXPECT_THAT(out, ContainsRegex("Python +no +the test program exited with 1"));
  EXPECT_THAT(out, ContainsRegex("CUPTI +yes"));
}

}  // namespace
}  // namespace vramtrace::test
