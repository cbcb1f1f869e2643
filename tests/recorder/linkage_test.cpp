// What the recorder brings into a job.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <sstream>

#include "tests/recorder/recording.h"

namespace vramtrace::test {
namespace {

// One word of each line of a tool's output that contains `marker`.
std::vector<std::string> column(const Arguments& command, const std::string& marker, int position) {
  std::istringstream lines(Scratch().run(command + Arguments{recorder_library()}).out);
  std::vector<std::string> found;
  for (std::string line; std::getline(lines, line);) {
    if (line.find(marker) == std::string::npos) continue;
    std::istringstream words(line);
    std::string word;
    for (int index = 0; index <= position; ++index) words >> word;
    found.push_back(word);
  }
  return found;
}

TEST(Linkage, NeedsOnlyGlibcAndLibgcc) {
  const auto needed = column({"objdump", "-p"}, "NEEDED", 1);
  EXPECT_THAT(needed, testing::Contains("libgcc_s.so.1"));
  EXPECT_THAT(needed, testing::Each(testing::MatchesRegex(
                          "(libc|libm|libdl|libpthread|librt|libgcc_s|ld-linux.*)\\.so\\.[0-9]")));
}

TEST(Linkage, ExportsOnlyItsHooks) {
  const auto exported = column({"nm", "-D", "--defined-only"}, "", 2);
  EXPECT_THAT(exported, testing::IsSupersetOf(
                            {"cudaMalloc", "cuMemAlloc_v2", "cuGetProcAddress_v2", "dlsym"}));
  EXPECT_THAT(
      exported,
      testing::Each(testing::MatchesRegex(
          "(cu|cuda|nccl)[A-Z].*|dlsym|dlclose|pthread_create|_exit|_Exit|_ZN3c10[0-9]+report.*|"
          "__asan_default_options|__libc_start_main|stdin|"
          "setenv|putenv|vramtrace_(step|census|caveat|(scope|pool|query)_.*)|_ZN3c105ErrorC2.*|"
          "_ZN6caffe29serialize19PyTorchStreamWriter14writeEndOfFileEv|"
          "_ZN2at4_ops(3cat|7resize_|8_to_copy)4call.*|_ZN2at6detail[0-9]+empty_.*|"
          "_ZN2at8autocast11cached_cast.*|_ZN2at15sequence_number.*|"
          "_ZN5torch3jit6tracer15getTracingStateEv|"
          "_ZN5torch8autograd6Engine.*|_ZN5torch5utils21is_device_in_bad_fork.*")));
}

TEST(Linkage, ImportsNothingOfCudaPythonOrLibunwind) {
  const auto imported = column({"nm", "-D", "--undefined-only"}, "", 1);
  ASSERT_FALSE(imported.empty());
  EXPECT_THAT(imported,
              testing::Each(testing::Not(testing::MatchesRegex("(cu|nvml|_?Py|unw_|_UL).*"))));
}

TEST(Linkage, ThreadLocalStorageIsUnder256Bytes) {
  EXPECT_LT(std::stoul(column({"readelf", "-lW"}, "  TLS ", 5).at(0), nullptr, 16), 256U);
}

TEST(Linkage, AJobWithoutCudaGetsNoThreadAndNoFile) {
  const Scratch scratch;
  const Result result = record(scratch, {PYTHON, "-c", R"(import os, threading
worker = threading.Thread(target=print, args=("ran",))
worker.start()
worker.join()
tasks = [task for task in os.listdir("/proc/self/task") if int(task) != worker.native_id]
print(len(tasks), "libunwind" in open("/proc/self/maps").read())
)"});
  EXPECT_EQ(result.out, "ran\n1 False\n");
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
}

}  // namespace
}  // namespace vramtrace::test
