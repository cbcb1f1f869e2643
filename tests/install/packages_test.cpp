// Each way of installing, from a copy of the checkout that is gone before the job runs.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/install/main_job.h"

namespace vramtrace::test {
namespace {

namespace fs = std::filesystem;

class TorchJobFrom : public testing::Test {
 protected:
  void SetUp() override {
    shell(R"(mkdir copy; git -C "$0" ls-files -z --cached --others --exclude-standard |
             tar -C "$0" --null --ignore-failed-read -cT - | tar -xC copy)");
  }

  // $0 is the checkout. With ccache, these builds share their objects.
  std::string shell(const std::string& script) const {
    const std::string ccache =
        "if command -v ccache >&2; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi\n";
    return must(scratch_, {"sh", "-ec", ccache + script, source_path("")},
                {{"CCACHE_BASEDIR", scratch_.path()},
                 {"TMPDIR", scratch_.path()},
                 {"SKBUILD_BUILD_DIR", "build"},
                 {"VRAMTRACE_CACHE", cache_path("")}});
  }

  void expect_works(const std::string& prefix) const {
    fs::remove_all(scratch_ / "copy");
    expect_independent(scratch_ / prefix);
    expect_main_job(scratch_ / prefix);
  }

 private:
  Scratch scratch_;
};

using FreshCheckout = TorchJobFrom;

TEST_F(FreshCheckout, TheDemoFindsAStrayContext) {
  EXPECT_THAT(shell("copy/scripts/demo"), testing::HasSubstr("Stray context on GPU 0"));
}

TEST_F(TorchJobFrom, PipInstallWithNoHeadersAtHand) {
  shell(R"(python3 -m venv venv; cd copy
           VRAMTRACE_CACHE=/nowhere ../venv/bin/pip install .
           grep -q 'cuda_h_DIR.*site-packages/nvidia' build/CMakeCache.txt)");
  expect_works("venv");
}

TEST_F(TorchJobFrom, PipInstallOfAGitUrl) {
  shell(R"(git -C copy init; git -C copy add .
           git -C copy -c user.name=test -c user.email=test@localhost commit -m copy
           python3 -m venv venv; venv/bin/pip install "git+file://$PWD/copy")");
  expect_works("venv");
}

TEST_F(TorchJobFrom, CmakeInstallAndCpack) {
  shell(CMAKE " -S copy -B copy/build -G Ninja -DVRAMTRACE_TESTS=OFF\n"  //
        CMAKE " --build copy/build\n"                                    //
        CMAKE " --install copy/build --prefix installed\n"               //
        CPACK " --config copy/build/CPackConfig.cmake -B copy/build\n"
              "mkdir unpacked; tar -xf copy/build/*.tar.gz -C unpacked --strip-components 1\n"
              "diff -r installed unpacked");
  expect_works("installed");
  expect_works("unpacked");
}

TEST_F(TorchJobFrom, AReleaseWheelAndTarball) {
  EXPECT_THAT(shell(R"(copy/scripts/release
                       python3 -m venv venv; venv/bin/pip install --no-index copy/dist/*.whl
                       mkdir unpacked; tar -xf copy/dist/*.tar.gz -C unpacked --strip-components 1)"),
              testing::HasSubstr("need only glibc 2.28 and libgcc_s"));
  expect_works("venv");
  expect_works("unpacked");

  // The two programs are given the loader and the libraries of a real glibc 2.28.
  EXPECT_THAT(shell(R"(conda=$VRAMTRACE_CACHE/release; probe=unpacked/lib/vramtrace/probes/driver
      mkdir libc; cp "$conda/lib/libgcc_s.so.1" "$conda"/*/sysroot/lib64/*.so.? libc
      sed -i 's|/lib64/ld-linux|./libc/ld-linux|' unpacked/bin/vramtrace $probe
      LD_LIBRARY_PATH=libc unpacked/bin/vramtrace run --simulate 1 -- $probe)"),
              testing::HasSubstr("direct 8.0 MiB"));
}

}  // namespace
}  // namespace vramtrace::test
