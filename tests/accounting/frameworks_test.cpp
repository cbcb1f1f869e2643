// PyTorch's allocators and releases, cuda-python, and frameworks that keep a pool of their own.
#include "tests/accounting/recording.h"

namespace vramtrace::test {
namespace {

using testing::HasSubstr;
using testing::Not;

Recording train(const std::string& variable, const std::string& value, const Arguments& extras) {
  return Recording(Arguments{torch_python(), source_path("tests/accounting/jobs/torch_modes.py"),
                             build_path("lib/vramtrace/simulator/ledger")} +
                       extras,
                   {.machine = {"--memory", "4GiB"}, .environment = {{variable, value}}});
}

void expect_whole_account(const Recording& run) {
  const Json& gpu = run.gpu(0);
  EXPECT_EQ(gpu["end"]["total_bytes"], run.charged());
  EXPECT_EQ(bytes_at(gpu["end"]["sites"], "kept = "), 48 * kMiB);
  EXPECT_EQ(bytes_at(gpu["peak"]["sites"], "passing = "), 300 * kMiB);
  EXPECT_LT(gpu["peak"]["total_bytes"], 1024 * kMiB);
  EXPECT_EQ(run.ledger()["queries_during_capture"], 0);
}

void expect_pytorchs_figures(const Recording& run, int64_t uncached = 0) {
  const Json& end = run.gpu(0)["end"];
  const Json torch = run.printed();
  EXPECT_EQ(run.gpu(0)["max_tensor_bytes"], torch["max_allocated"]);
  EXPECT_EQ(end["tensor_bytes"], torch["allocated"].get<int64_t>() + uncached);
  EXPECT_EQ(end["cached_bytes"],
            torch["reserved"].get<int64_t>() - torch["allocated"].get<int64_t>());
}

TEST(TorchAllocator, CachingWithGraphsAndAPause) {
  const Recording run = train("PYTORCH_CUDA_ALLOC_CONF", "backend:native", {"graph", "pause"});
  expect_whole_account(run);
  expect_pytorchs_figures(run, 1000);
  EXPECT_EQ(bytes_at(run.gpu(0)["end"]["sites"], "captured = "), 48 * kMiB);
  EXPECT_EQ(bytes_at(run.gpu(0)["end"]["sites"], "uncached = "), 1000);
  EXPECT_THAT(run.gpu(0)["end"]["sites"].dump(), HasSubstr(R"("cuBLAS":)"));
}

TEST(TorchAllocator, ExpandableSegmentsThatFillTheGpuAndRollBack) {
  const Recording run =
      train("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", {"overflow", "graph"});
  EXPECT_GT(run.ledger()["gpus"][0]["virtual"]["peak"]["charged"], 3500 * kMiB);
  expect_whole_account(run);
  expect_pytorchs_figures(run);
}

TEST(TorchAllocator, CudaMallocAsync) {
  const Recording run =
      train("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync", {"overflow", "graph"});
  expect_whole_account(run);
  const Json truth = run.ledger()["gpus"][0];
  EXPECT_EQ(run.gpu(0)["max_tensor_bytes"], truth["pool"]["peak"]["requested"]);
  EXPECT_EQ(run.gpu(0)["end"]["tensor_bytes"], truth["pool"]["now"]["requested"]);
  EXPECT_EQ(bytes_at(run.gpu(0)["end"]["sites"], "graph.replay()"), 48 * kMiB);
}

TEST(TorchAllocator, CachingOff) {
  const Recording run = train("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", {"overflow"});
  expect_whole_account(run);
  const Json& end = run.gpu(0)["end"];
  EXPECT_EQ(end["cached_bytes"], 0);
  EXPECT_GT(end["tensor_bytes"], 48 * kMiB);
  EXPECT_EQ(bytes_at(end["sites"], ""), run.ledger()["gpus"][0]["device"]["now"]["requested"]);
}

Recording old_allocator(const std::string& release, const std::string& library = "libc10_cuda.so") {
  const Scratch folder;
  std::filesystem::copy_file(library_path("allocator_" + release), folder / library);
  return Recording({job_path("host"), folder / library});
}

TEST(OldAllocators, EachReleasesTensorsAreRecordedAndForwarded) {
  for (const std::string release : {"106", "108", "110", "113", "200"}) {
    SCOPED_TRACE(release);
    const Recording run = old_allocator(release);
    EXPECT_EQ(run.job.out, std::string("64 on 0:-1, 512 on 1:1, 1024 on 1:1, -512 on 1:1, ") +
                               (release >= "113" ? "no 1099511627776 on 1:1" : ""));
    EXPECT_EQ(run.report["processes"][0]["gpus"].size(), 1);
    EXPECT_EQ(run.gpu(1)["max_tensor_bytes"], 1536);
    EXPECT_EQ(run.gpu(1)["end"]["tensor_bytes"], 1024);
    EXPECT_EQ(run.gpu(1)["end"]["cached_bytes"], 20 * kMiB - 1024);
    EXPECT_THAT(run.warnings(), Not(HasSubstr("does not report its tensors")));
  }
}

TEST(OldAllocators, WithoutTheSymbolsTheCacheIsDirectAndTheReportSaysSo) {
  for (const char* library : {"libc10_cuda.so", "libcaffe2_gpu.so", "libATen.so"}) {
    const Recording run = old_allocator("105", library);
    EXPECT_EQ(run.gpu(1)["end"]["direct_bytes"], 20 * kMiB);
    EXPECT_THAT(run.warnings(), HasSubstr("does not report its tensors")) << library;
  }
}

TEST(CudaPythonOfTorch, IsSeenWithItsPythonLines) {
  // Only the PyPI build of PyTorch brings cuda-python with it.
  const Recording run(
      {cache_path("torch-cu13/bin/python"), source_path("tests/accounting/jobs/cuda_python.py")});
  const Json& gpu = run.gpu(1);
  EXPECT_THAT(source_of(gpu["context"]), HasSubstr("cuDevicePrimaryCtxRetain"));
  EXPECT_TRUE(gpu["context"]["library"].is_null()) << "the bindings own nothing";
  EXPECT_EQ(bytes_at(gpu["peak"]["sites"], "passing = "), 100 * kMiB);
  EXPECT_EQ(bytes_at(gpu["end"]["sites"], "kept = "), 6 * kMiB);
  EXPECT_EQ(bytes_at(gpu["end"]["sites"], "pooled = "), 10 * kMiB);
  EXPECT_EQ(gpu["end"]["total_bytes"], kContext + (6 + 32) * kMiB);
}

// A plugin that allocates, installed under the name of a framework's library.
std::string warnings_as(const std::string& path, const Environment& environment = {}) {
  const Scratch folder;
  const std::filesystem::path library = folder / ("site-packages/" + path);
  std::filesystem::create_directories(library.parent_path());
  std::filesystem::copy_file(library_path("plugin_13"), library);
  return Recording({job_path("host"), library}, {.environment = environment}).warnings();
}

TEST(PoolFrameworks, TheReportSaysThatItSeesOnlyThePoolAndWhatShowsMore) {
  const std::map<std::string, std::string> settings = {
      {"jax_plugins/xla_cuda12/xla_cuda_plugin.so", "XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async"},
      {"tensorflow/libtensorflow_framework.so.2", "TF_GPU_ALLOCATOR=cuda_malloc_async"},
      {"cupy/cuda/memory.cpython-312-x86_64-linux-gnu.so", "cupy.cuda.set_allocator(None)"},
      {"librmm/lib64/librmm.so", "rmm.reinitialize(pool_allocator=False)"}};
  for (const auto& [path, setting] : settings) {
    EXPECT_THAT(warnings_as(path), testing::AllOf(HasSubstr("only the pool"), HasSubstr(setting)));
  }
}

TEST(PoolFrameworks, NothingIsSaidOnceTheSettingIsMadeOrOfOtherLibraries) {
  EXPECT_EQ(warnings_as("jaxlib/xla_extension.so", {{"XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async"}}),
            "[]");
  EXPECT_EQ(warnings_as("occupy/libfirmm.so"), "[]");
}

}  // namespace
}  // namespace vramtrace::test
