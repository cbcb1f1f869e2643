// Each program in hazards/ must do the same with the recorder as without, and still be recorded.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "tests/recorder/recording.h"

namespace vramtrace::test {
namespace {

std::vector<std::string> hazard_files() {
  std::vector<std::string> files;
  for (const auto& entry :
       std::filesystem::directory_iterator(source_path("tests/recorder/hazards"))) {
    if (entry.is_regular_file()) files.push_back(entry.path().filename());
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::string stem(const std::string& file) { return file.substr(0, file.find('.')); }

uint64_t claimed_allocations(const std::string& output) {
  const std::string label = "allocations: ";
  std::istringstream lines(output);
  uint64_t count = 0;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label)) count += std::stoull(line.substr(label.size()));
  }
  return count;
}

void expect_unharmed(const Arguments& command, const Environment& plain_variables = {},
                     const Environment& recorded_variables = {}) {
  const Scratch scratch;
  const Result plain = simulate(scratch, command, plain_variables);
  ASSERT_EQ(plain.err, "");
  ASSERT_GT(claimed_allocations(plain.out), 0U);

  const Result recorded = record(scratch, command, recorded_variables);
  EXPECT_EQ(recorded.status, plain.status);
  EXPECT_EQ(recorded.out, plain.out);
  EXPECT_EQ(recorded.err, "");
  EXPECT_EQ(totals_of(read_processes(scratch / "trace")).allocations,
            claimed_allocations(plain.out));
}

class Hazard : public testing::TestWithParam<std::string> {};

TEST_P(Hazard, LeavesTheJobAsItWas) {
  const std::string& file = GetParam();
  expect_unharmed(file.ends_with(".py")
                      ? Arguments{PYTHON, source_path("tests/recorder/hazards/" + file)}
                      : Arguments{job("hazard_" + stem(file))});
}

INSTANTIATE_TEST_SUITE_P(Recorder, Hazard, testing::ValuesIn(hazard_files()),
                         [](const auto& test) { return stem(test.param); });

void expect_unharmed_beside(const std::string& library, const std::string& evidence) {
  const Arguments command = {job("hazard_other_preloads")};
  const auto preloading = [](const std::string& libraries) {
    return Environment{{"LD_PRELOAD", libraries}, {"MALLOC_CONF", "background_thread:true"}};
  };
  ASSERT_NE(simulate(Scratch(), command, preloading(library)).out.find(evidence),
            std::string::npos);
  expect_unharmed(command, preloading(library), preloading(library + ":" + recorder_library()));
  expect_unharmed(command, preloading(library), preloading(recorder_library() + ":" + library));
}

TEST(OtherPreload, Jemalloc) {
  const std::string library = "libjemalloc.so.2";
  if (built_with_conda() && !Scratch().run({"true"}, {{"LD_PRELOAD", library}}).err.empty()) {
    GTEST_SKIP() << "needs Debian's libjemalloc2: conda-forge's crashes under any LD_AUDIT library";
  }
  expect_unharmed_beside(library, "jemalloc 1");
}

TEST(OtherPreload, SecondDlsymHook) {
  expect_unharmed_beside(job_library("second_dlsym"), "second dlsym 1");
}

TEST(Exceptions, CrossTorchsAutogradHooks) {
  const Scratch scratch;
  const std::string script = scratch.write("job.py", R"(import torch
class Failing(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, grad: {}["missing"])
x = torch.ones(8, device="cuda", requires_grad=True)
try:
    Failing.apply(x).sum().backward()
except KeyError as error:
    print(error)
(x * 3).sum().backward()
print(x.grad.shape)
)");
  const Result result = record(scratch, {torch_python(), script});
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(result.out, "'missing'\ntorch.Size([8])\n");
  EXPECT_GT(totals_of(read_processes(scratch / "trace")).allocations, 0U);
}

}  // namespace
}  // namespace vramtrace::test
