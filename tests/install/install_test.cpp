// The quick checks, which install this very build.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

#include "tests/install/main_job.h"

namespace vramtrace::test {
namespace {

using testing::HasSubstr;

TEST(Install, WorksAfterAMove) {
  const Scratch scratch;
  must(scratch, {CMAKE, "--install", build_path(""), "--prefix", scratch / "first"});
  std::filesystem::rename(scratch / "first", scratch / "moved");
  expect_independent(scratch / "moved");
  EXPECT_THAT(must(scratch, {"moved/bin/vramtrace", "run", "--simulate", "2", "--",
                             build_path("samples/shared/device_guard")}),
              HasSubstr("Stray context on GPU 0"));
}

TEST(Install, NamesEveryMissingPackageAtOnce) {
  const Scratch scratch;
  const Result result =
      scratch.run({CMAKE, "-S", source_path(""), "-B", "build", "-GNinja",
                   "-DCMAKE_FIND_ROOT_PATH=/nowhere", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"});
  EXPECT_NE(result.status, 0);
  EXPECT_THAT(result.err, HasSubstr("apt-get install libcli11-dev libdw-dev"));
}

TEST(Install, PipAsksForTheHeadersThatTheTestsUse) {
  const std::string project = read_file(source_path("pyproject.toml"));
  std::istringstream pins(read_file(source_path("scripts/environments/cuda.wheels")));
  for (std::string pin; std::getline(pins, pin);) {
    if (pin.starts_with('#')) continue;
    EXPECT_THAT(project, HasSubstr('"' + pin + '"'));
  }
}

// Debian 12 and Ubuntu 22.04 have a newer glibc, so their own programs must not pass.
TEST(Install, TheReleaseCheckRefusesANewGlibcAndAMissingLibrary) {
  if (built_with_conda()) GTEST_SKIP() << "needs a program that was built against a new glibc";
  const Scratch scratch;
  std::filesystem::copy_file(vramtrace(), scratch / "vramtrace");
  const Result result = scratch.run({"python3", source_path("scripts/lib/check_release.py"), "."});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("vramtrace needs GLIBC_2.34 of libc.so.6"));
  EXPECT_THAT(result.out, HasSubstr("vramtrace needs libdw.so.1"));
}

}  // namespace
}  // namespace vramtrace::test
