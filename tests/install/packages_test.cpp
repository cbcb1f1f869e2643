// Each way of installing, from a copy of the checkout that is gone before the job runs.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/install/main_job.h"

namespace vramtrace::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNeedsApt = "builds with Debian's packages, which take root to install";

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

// A user who is not root, on a Debian with no compiler, Python or CMake, and with a sudo that wants
// a password. The cache starts empty.
class TorchJobFromAnOrdinaryUser : public TorchJobFrom {
 protected:
  void SetUp() override {
    TorchJobFrom::SetUp();
    shell(R"sh(mkdir bin home
      for tool in bash basename cat cut dirname env flock grep id mkdir mv nproc realpath rm sed sh \
                  tail tar gzip touch tr uname xargs; do ln -s "$(command -v $tool)" bin/; done
      for tool in apt-get dpkg-query; do echo '#!/bin/sh' >bin/$tool; done
      printf '#!/bin/sh\n[ "$1" = -n ] || touch "$HOME/prompted"; exit 1' >bin/sudo
      chmod +x bin/apt-get bin/dpkg-query bin/sudo)sh");
  }

  void TearDown() override { shell("test ! -e home/prompted"); }

  void add_conda() const {
    shell(R"sh(ln -s "$(command -v micromamba || command -v mamba || command -v conda)" bin/)sh");
  }

  std::string as_user(const std::string& command) const {
    return shell(R"sh(if [ "$(id -u)" = 0 ]; then
        chown -hR 65534 .; user="setpriv --reuid 65534 --regid 65534 --clear-groups"
      fi
      unset CMAKE_CXX_COMPILER_LAUNCHER CONDA_EXE MAMBA_EXE MAMBA_ROOT_PREFIX VRAMTRACE_CACHE \
        PYTHONPATH VRAMTRACE_PACKAGES XDG_CACHE_HOME
      $user env HOME="$PWD/home" PATH="$PWD/bin" )sh" +
                 command);
  }
};

TEST_F(TorchJobFromAnOrdinaryUser, InstallOutlivesTheCheckoutAndConda) {
  add_conda();
  // As an active conda environment and a cluster's modules set them.
  EXPECT_THAT(as_user("LDFLAGS=-Wl,-rpath,/opt/env/lib LD_RUN_PATH=/opt/module/lib "
                      "copy/scripts/install"),
              testing::HasSubstr("need only glibc 2.28 and libgcc_s"));
  shell(
      "mkdir kept; mv home/.local/bin home/.local/lib home/.local/share kept; "
      "rm -rf home/.cache kept/share/mamba");
  expect_works("kept");
}

TEST_F(TorchJobFromAnOrdinaryUser, TheDemoFallsBackToConda) {
  add_conda();
  const std::string out = as_user("copy/scripts/demo");
  EXPECT_THAT(out, testing::HasSubstr("the packages come from conda-forge"));
  EXPECT_THAT(out, testing::HasSubstr("Stray context on GPU 0"));
  EXPECT_THAT(shell("readelf --dynamic copy/build/lib/libvramtrace.so"),
              testing::Not(testing::ContainsRegex("PATH|libstdc")));
}

TEST_F(TorchJobFromAnOrdinaryUser, WithoutCondaEachScriptSaysWhatItNeeds) {
  for (const std::string script : {"demo", "install", "test"}) {
    EXPECT_THAT(as_user("copy/scripts/" + script + " || echo failed"),
                testing::AllOf(testing::StartsWith("failed"),
                               testing::HasSubstr("conda, mamba or micromamba on the PATH")));
  }
}

TEST_F(TorchJobFrom, PipInstallWithNoHeadersAtHand) {
  if (built_with_conda()) GTEST_SKIP() << kNeedsApt;
  shell(R"(python3 -m venv venv; cd copy
           VRAMTRACE_CACHE=/nowhere ../venv/bin/pip install .
           grep -q 'cuda_h_DIR.*site-packages/nvidia' build/CMakeCache.txt)");
  expect_works("venv");
}

TEST_F(TorchJobFrom, PipInstallOfAGitUrl) {
  if (built_with_conda()) GTEST_SKIP() << kNeedsApt;
  shell(R"(git -C copy init; git -C copy add .
           git -C copy -c user.name=test -c user.email=test@localhost commit -m copy
           python3 -m venv venv; venv/bin/pip install "git+file://$PWD/copy")");
  expect_works("venv");
}

TEST_F(TorchJobFrom, CmakeInstallAndCpack) {
  if (built_with_conda()) GTEST_SKIP() << kNeedsApt;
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
