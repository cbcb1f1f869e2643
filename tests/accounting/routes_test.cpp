// Each route by which memory is taken, and each way in to the driver.
#include <set>
#include <sstream>

#include "tests/accounting/recording.h"

namespace vramtrace::test {
namespace {

using testing::HasSubstr;
using testing::IsSupersetOf;

TEST(Routes, EachHasItsBytesAndItsLine) {
  const Recording run({job_path("scenarios"), "routes"});
  const Json& end = run.gpu(0)["end"];
  EXPECT_EQ(bytes_at(end["sites"], "cudaMalloc("), 3 * kMiB);
  EXPECT_EQ(bytes_at(end["sites"], "cudaMallocPitch"), 5 * kMiB);
  EXPECT_EQ(bytes_at(end["sites"], "cudaMallocManaged"), 7 * kMiB);
  EXPECT_EQ(bytes_at(end["sites"], "cudaMallocArray"), 4 * kMiB);
  EXPECT_EQ(bytes_at(end["sites"], "cudaMallocAsync"), 11 * kMiB);
  EXPECT_EQ(bytes_at(end["sites"], "cuMemCreate"), 12 * kMiB);
  EXPECT_EQ(bytes_at(end["sites"], "cudaGraphLaunch"), 13 * kMiB);
  EXPECT_EQ(end["direct_bytes"], 55 * kMiB);
  EXPECT_EQ(end["cached_bytes"], (32 - 11 + 32 - 13) * kMiB);
  EXPECT_EQ(bytes_at(end["cache_sites"], "cudaMallocAsync"), 32 * kMiB);
  EXPECT_EQ(bytes_at(end["cache_sites"], "cudaGraphLaunch"), 32 * kMiB);
  EXPECT_EQ(end["unattributed_bytes"], 2 * kMiB);  // Two odd sizes, in pages of 2 MiB.
  EXPECT_EQ(end["total_bytes"], run.charged() + 7 * kMiB);
  EXPECT_THAT(run.warnings(), HasSubstr("managed memory"));
  EXPECT_EQ(run.ledger()["queries_during_capture"], 0);

  const Json& pinned = run.report["processes"][0]["pinned"]["end"]["sites"];
  EXPECT_EQ(bytes_at(pinned, "cudaMallocHost"), 17 * kMiB);
  EXPECT_EQ(bytes_at(pinned, "cudaHostRegister"), 19 * kMiB);
  EXPECT_THAT(run.text_report(), HasSubstr("pinned host memory"));
}

TEST(Routes, AResetSparesOnlyPoolsAndVirtualMemory) {
  const Recording run({job_path("scenarios"), "reset"});
  const Json& end = run.gpu(0)["end"];
  EXPECT_EQ(end["direct_bytes"], (11 + 12) * kMiB);
  EXPECT_EQ(end["context_bytes"], 0);
  EXPECT_EQ(end["total_bytes"], run.printed());
  EXPECT_EQ(run.report["processes"][0]["pinned"]["end"]["total_bytes"], 0);
}

TEST(Routes, ThePeakIsWhatNvmlShowedThenAndNoFailedRequest) {
  const Recording run({job_path("scenarios"), "rounded_peak"});
  EXPECT_EQ(run.gpu(0)["peak"]["direct_bytes"], 5 * kMiB + 4001);
  EXPECT_EQ(run.gpu(0)["peak"]["total_bytes"], run.printed());
}

TEST(Routes, MemoryThatOnlyAnExportedDescriptorHoldsIsUnattributed) {
  const Recording run({job_path("scenarios"), "exported_descriptor"});
  EXPECT_EQ(run.gpu(0)["end"]["direct_bytes"], 0);
  EXPECT_EQ(run.gpu(0)["end"]["unattributed_bytes"], 12 * kMiB);
}

TEST(Routes, SharedMemoryIsChargedToItsExporter) {
  const Recording run({job_path("scenarios"), "ipc"});
  EXPECT_EQ(run.gpu(0, 0)["peak"]["total_bytes"], kContext + 64 * kMiB);
  EXPECT_EQ(run.gpu(0, 1)["peak"]["total_bytes"], kContext);
}

TEST(Routes, ImportedPoolsHandlesAndExternalMemoryStayTheExporters) {
  const Recording run({job_path("scenarios"), "imports"});
  EXPECT_EQ(run.job.err, "");
  const Json& exporter = run.gpu(0, 0)["end"];
  EXPECT_EQ(exporter["direct_bytes"], (20 + 12) * kMiB);
  EXPECT_EQ(exporter["total_bytes"], kContext + (32 + 12) * kMiB);
  const Json& importer = run.gpu(0, 1);
  EXPECT_EQ(importer["peak"]["direct_bytes"], 6 * kMiB);
  EXPECT_EQ(bytes_at(importer["end"]["sites"], "cuMemCreate(&own"), 6 * kMiB);
  EXPECT_EQ(importer["end"]["unattributed_bytes"], 0);
  EXPECT_EQ(importer["end"]["total_bytes"], run.printed());
}

TEST(Routes, PoolsThatLieOnNoGpuGoByTheirStreams) {
  const Recording run({job_path("scenarios"), "host_and_managed_pools"});
  const Json& process = run.report["processes"][0];
  EXPECT_EQ(process["gpus"].size(), 1);
  EXPECT_EQ(bytes_at(process["pinned"]["end"]["sites"], "pinned_pool"), 5 * kMiB);
  EXPECT_EQ(bytes_at(run.gpu(1)["end"]["sites"], "managed_pool"), 7 * kMiB);
  EXPECT_EQ(run.gpu(1)["end"]["total_bytes"], kContext + 7 * kMiB);
  EXPECT_THAT(run.warnings(), HasSubstr("managed memory"));
}

Json libraries_at(const Json& account, const std::string& text) {
  for (const Json& line : account["sites"]) {
    if (source_of(line).find(text) != std::string::npos) return line["libraries"];
  }
  return nullptr;
}

TEST(Routes, ALibrarysMemoryHasItsNameAndTheUsersLine) {
  const Recording run({job_path("scenarios"), "libraries"});
  Json taken = Json::object();
  for (const Json& line : run.gpu(0)["end"]["sites"]) {
    EXPECT_THAT(source_of(line), HasSubstr("dlsym(dlopen(file"));
    taken.update(line["libraries"]);
  }
  EXPECT_EQ(taken, Json({{"NCCL", 32 * kMiB}, {"cuBLAS", 8 * kMiB}, {"cuDNN", 4 * kMiB}}));
}

// Like NVIDIA's, this stand-in has a static runtime inside.
TEST(Routes, ALibraryThatIsNotSimulatedIsNamedByItsFile) {
  const Scratch folder;
  std::filesystem::copy_file(library_path("plugin_static"), folder / "libcurand.so.10");
  const Recording run({job_path("host"), folder / "libcurand.so.10"});
  EXPECT_EQ(libraries_at(run.gpu(0)["end"], "\"run\""), Json({{"cuRAND", (2 + 20 + 200) * kMiB}}));
}

TEST(WaysIn, EachRuntimeOfAProcessGetsItsOwnCalls) {
  const std::string old = library_path("plugin_12");
  const std::string recent = library_path("plugin_13");
  const std::string linked_in = library_path("plugin_static");
  for (const auto& [plugins, versions] :
       std::map<Arguments, std::string>{{{old, recent, linked_in}, "12 13 13 "},
                                        {{"+" + old, recent, linked_in}, "12 13 13 "},
                                        {{linked_in, "+" + recent, "+" + old}, "13 13 12 "}}) {
    const Recording run(Arguments{job_path("host")} + plugins);
    EXPECT_EQ(run.job.out, versions);
    EXPECT_EQ(bytes_at(run.gpu(0)["end"]["sites"], "cudaMalloc"), 2 * (1 + 2 + 3) * kMiB);
    EXPECT_EQ(bytes_at(run.gpu(0)["end"]["sites"], "allocate("), (20 + 200) * (1 + 2 + 3) * kMiB);
  }
}

// The recorder's symbols, by nm.
struct Symbols {
  Symbols() {
    std::istringstream lines(Scratch().run({"nm", "-C", build_path("lib/libvramtrace.so")}).out);
    for (std::string line; std::getline(lines, line);) {
      if (line[0] == ' ') continue;
      const std::string name = line.substr(19);
      by_offset[std::stoul(line, nullptr, 16)] = name;
      if (line[17] == 'T' && name.starts_with("cu") && std::isupper(name[2])) hooked.insert(name);
    }
  }
  std::map<uint64_t, std::string> by_offset;
  std::set<std::string> hooked;
};

// A hooked function must be handed out as the wrapper made for that very symbol, and any other as
// it is. Returns the names that were wrapped.
std::set<std::string> check_look_ups(const Arguments& command) {
  Symbols symbols;
  const Recording run(command, {.environment = {{"VRAMTRACE_SIM_KEEP", "libcudart"}}});
  std::istringstream lines(run.job.out);
  std::set<std::string> wrapped;
  std::string name;
  std::string file;
  for (uint64_t offset = 0; lines >> name >> file >> std::hex >> offset;) {
    EXPECT_EQ(file, symbols.hooked.contains(name) ? "libvramtrace.so" : "driver") << name;
    if (file == "driver") continue;
    EXPECT_THAT(symbols.by_offset[offset], HasSubstr("::row_" + name + ","));
    wrapped.insert(name);
  }
  return wrapped;
}

TEST(WaysIn, EveryVersionAndFlagGetsTheWrapperOfItsAbi) {
  std::set<std::string> hooked = Symbols().hooked;
  // These are newer than the simulator's driver.
  std::erase_if(hooked, [](const std::string& name) {
    return testing::Value(name,
                          testing::ContainsRegex("Bind.*_v2|AddNode_v3|WithAttrib|Recapture"));
  });
  std::set<std::string> bases = {"cuDeviceGet"};
  for (const std::string& name : hooked) bases.insert(name.substr(0, name.find('_')));
  EXPECT_EQ(check_look_ups(Arguments{job_path("look_ups"), "sweep"} +
                           Arguments(bases.begin(), bases.end())),
            hooked);
}

struct Runtime {
  std::string name;
  std::string file;
};

// NVIDIA's runtime looks everything up and then stops, since the driver is not NVIDIA's.
void expect_right_wrappers(const std::string& file) {
  ASSERT_TRUE(std::filesystem::exists(file)) << file << " is missing; scripts/test installs it";
  const Scratch scratch;
  Arguments command = {job_path("look_ups"), "runtime", file};
  if (file.ends_with(".a")) {
    command = {scratch / "look_ups", "runtime"};
    const Result link = scratch.run({COMPILER, "-o", command[0], "-Wl,-u,cudaGetDeviceCount",
                                     LOOK_UPS_OBJECT, file, "-ldl", "-lrt", "-pthread"});
    ASSERT_EQ(link.status, 0) << link.err;
  }
  EXPECT_THAT(check_look_ups(command),
              IsSupersetOf({"cuInit", "cuDevicePrimaryCtxRetain", "cuMemAlloc_v2", "cuMemFree_v2",
                            "cuMemAllocAsync", "cuMemAllocAsync_ptsz", "cuLaunchKernel_ptsz",
                            "cuMemcpyHtoD_v2_ptds"}));
}

class NvidiaRuntime : public testing::TestWithParam<Runtime> {};

TEST_P(NvidiaRuntime, IsHandedTheWrapperOfTheRightAbi) {
  expect_right_wrappers(cache_path(GetParam().file));
}

INSTANTIATE_TEST_SUITE_P(
    WaysIn, NvidiaRuntime,
    testing::Values(Runtime{"shared_11_8", "cudart-11/nvidia/cuda_runtime/lib/libcudart.so.11.0"},
                    Runtime{"shared_12", "cudart-12/nvidia/cuda_runtime/lib/libcudart.so.12"},
                    Runtime{"static_12", "cudart-12/nvidia/cuda_runtime/lib/libcudart_static.a"},
                    Runtime{"shared_13", "cuda/nvidia/cu13/lib/libcudart.so.13"},
                    Runtime{"static_13", "cuda/nvidia/cu13/lib/libcudart_static.a"}),
    [](const auto& test) { return test.param.name; });

TEST(LongWaysIn, NvidiasStaticRuntimeOfCuda11IsHandedTheWrapperOfTheRightAbi) {
  const Result fetch = Scratch().run({source_path("tests/accounting/fetch_static_cudart_11.sh")},
                                     {{"VRAMTRACE_CACHE", cache_path("")}});
  ASSERT_EQ(fetch.status, 0) << fetch.err;
  expect_right_wrappers(cache_path("cudart-11-static/libcudart_static.a"));
}

}  // namespace
}  // namespace vramtrace::test
