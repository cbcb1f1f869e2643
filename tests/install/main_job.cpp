#include "tests/install/main_job.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <stdexcept>

namespace vramtrace::test {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

std::string must(const Scratch& scratch, const Arguments& command, const Environment& environment) {
  const Result result = scratch.run(command, environment);
  if (result.status != 0) throw std::runtime_error(command[0] + ": " + result.out + result.err);
  return result.out + result.err;
}

namespace {

// Where pip put the package, or else the copy for other environments.
std::string package_folder(const std::string& prefix) {
  for (const auto& entry : std::filesystem::directory_iterator(prefix + "/lib")) {
    if (entry.path().filename().string().starts_with("python3"))
      return entry.path() / "site-packages";
  }
  return prefix + "/lib/vramtrace/python";
}

// The program is not on the PATH, so the package must find its own.
void expect_plugin_and_magic(const std::string& prefix) {
  const Scratch scratch;
  const Environment environment = {{"PYTHONPATH", package_folder(prefix)},
                                   {"PATH", "/usr/bin:/bin"},
                                   {"HOME", scratch.path()},
                                   {"TMPDIR", scratch.path()}};
  const std::string take =
      "import ctypes as c; c.CDLL('libcudart.so.13').cudaMalloc(c.byref(c.c_void_p()), 8 << 20)";
  scratch.write("test_it.py",
                "import pytest\n@pytest.mark.limit_gpu_leaks('1MiB')\ndef test_it(): " + take);
  EXPECT_THAT(
      scratch.run({cache_path("pytest/bin/pytest"), "--vramtrace-simulate=1"}, environment).out,
      HasSubstr("the test left 8.0 MiB"));

  const std::string python = cache_path("notebook/bin/python");
  must(scratch, {python, "-m", "vramtrace", "install-kernel", "--simulate=1"}, environment);
  scratch.write("cells.json", "[\"" + take + R"(", "%vramtrace"])");
  EXPECT_THAT(
      must(scratch, {python, source_path("tests/notebooks/client.py"), "cells.json", "vramtrace"},
           environment),
      HasSubstr("direct 8.0 MiB"));
  EXPECT_THAT(read_file(prefix + "/include/vramtrace.h"), HasSubstr("vramtrace_pool_alloc"));
}

}  // namespace

void expect_main_job(const std::string& prefix) {
  expect_plugin_and_magic(prefix);
  const Scratch scratch;
  const std::string script = read_file(source_path("samples/pytorch/stray_context.py"));
  scratch.write("train.py", script);
  const std::string before = script.substr(0, script.find("# blame: stray-context"));
  const std::string report =
      must(scratch, {"vramtrace", "run", "--simulate", "2", "--", torch_python(), "train.py"},
           {{"PATH", prefix + "/bin"}});
  EXPECT_THAT(report, HasSubstr("Stray context on GPU 0"));
  EXPECT_THAT(report,
              HasSubstr("train.py:" + std::to_string(std::ranges::count(before, '\n') + 1)));
}

void expect_independent(const std::string& prefix) {
  const Scratch scratch;
  const std::string out =
      must(scratch, {"vramtrace", "simulate", "--", "vramtrace", "doctor"},
           {{"PATH", prefix + "/bin"}, {"LD_DEBUG", "libs"}, {"LD_DEBUG_OUTPUT", scratch / "ld"}});
  EXPECT_THAT(out, ContainsRegex("Driver +yes"));
  EXPECT_THAT(out, ContainsRegex("Native stacks +yes"));
  std::string searched;
  for (const auto& log : std::filesystem::directory_iterator(scratch.path())) {
    searched += read_file(log);
  }
  EXPECT_THAT(searched, HasSubstr(prefix + "/lib/vramtrace/libunwind.so.8"));
  EXPECT_THAT(searched, Not(HasSubstr(source_path(""))));
  EXPECT_THAT(searched, Not(HasSubstr(build_path(""))));
  EXPECT_THAT(read_file(prefix + "/share/doc/vramtrace/LICENSE"), HasSubstr("Apache License"));
}

}  // namespace vramtrace::test
