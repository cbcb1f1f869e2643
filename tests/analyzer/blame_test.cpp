#include <dlfcn.h>

#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/cli/arguments.h"
#include "analyzer/frameworks/ownership.h"
#include "tests/analyzer/trace_fixture.h"

namespace vramtrace::test {
namespace {

using Basis = Blame::Basis;

const PythonFrame kLinear{kPackages + "torch/nn/modules/linear.py", 134, "forward"};
const PythonFrame kTrainerStep{kPackages + "transformers/trainer.py", 3700, "training_step"};
const PythonFrame kTrainer{kPackages + "transformers/trainer.py", 2200, "train"};
const PythonFrame kThreading{"/usr/lib/python3.11/threading.py", 975, "run"};

class Blaming : public TraceTest {
 protected:
  Blaming() { open_context(0, stack({.api = "cuCtxCreate"})); }

  const Blame& blame_of(uint32_t stack_id, const LoadOptions& options = {}) {
    write(scratch.path());
    return load(options).stacks.blame(stack_id);
  }
};

TEST(Ownership, TellsTheUsersCodeByName) {
  const auto of = [](const std::string& file, const char* source = "") {
    return owner_of_python(file, source, false);
  };
  EXPECT_EQ(of("/home/ana/lib/python3_tools/train.py"), Owner::kUser);
  EXPECT_EQ(of("/home/ana/bin/train", "main()"), Owner::kUser);
  EXPECT_EQ(of("/env/bin/torchrun", "sys.exit(main())"), Owner::kSystem);
  EXPECT_EQ(of("/opt/conda/lib/python3.13t/runpy.py"), Owner::kSystem);
  EXPECT_EQ(of("<string>"), Owner::kSystem);
  EXPECT_EQ(owner_of_python("<string>", "", true), Owner::kUser);
  EXPECT_EQ(of("/usr/lib/python3/dist-packages/torch/optim/adam.py"), Owner::kPyTorch);
  EXPECT_EQ(of(kPackages + "torchvision/models/resnet.py"), Owner::kPackage);

  EXPECT_EQ(owner_of_library("/home/ana/build/libcublasLt.so.13"), Owner::kCuda);
  EXPECT_EQ(owner_of_library("/env/lib/python3.13/site-packages/torch/../../.././libstdc++.so.6"),
            Owner::kSystem);
  EXPECT_EQ(owner_of_library("/home/ana/build/libcudasolver.so"), Owner::kUser);
  EXPECT_EQ(owner_of_native("", "cudaMalloc"), Owner::kCuda);
  EXPECT_EQ(owner_of_native("/src/util.cu", "cudaCheck"), Owner::kUser);
  EXPECT_EQ(owner_of_native("/opt/cuda/include/thrust/device_vector.h", "resize"), Owner::kCuda);
  EXPECT_EQ(owner_of_native("/usr/include/c++/12/bits/stl_vector.h", "resize"), Owner::kSystem);
}

TEST_F(Blaming, TakesTheInnermostUserFrameAndTheLibraryUnderIt) {
  const Blame& blame = blame_of(
      stack({{kLinear, kTrainerStep, kTrainer, {"train.py", 7, "main"}, {"train.py", 9}}}));
  EXPECT_EQ(format_place_and_function(blame.site), "/job/train.py:7 in main");
  EXPECT_EQ(format_place(blame.via), "transformers/trainer.py:3700");
}

TEST_F(Blaming, AutogradBorrowsBackwardAndNotTheLineThatStartedItsThread) {
  const Blame& blame = blame_of(stack({.backward = line(20), .thread_origin = line(3)}));
  EXPECT_EQ(blame.basis, Basis::kBackward);
  EXPECT_EQ(blame.site->line, 20);
}

TEST_F(Blaming, ALibrarysThreadBorrowsTheLineThatStartedIt) {
  const uint32_t starter = stack({.python = {kThreading}, .thread_origin = line(3)});
  const Blame& blame = blame_of(stack({.python = {kLinear, kThreading}, .thread_origin = starter}));
  EXPECT_EQ(blame.basis, Basis::kThreadStart);
  EXPECT_EQ(blame.site->line, 3);
}

TEST_F(Blaming, WithNoUserCodeTakesAPackageUnlessToldWhatIsTheUsers) {
  const uint32_t id = stack({{kLinear, kTrainerStep, {kPackages + "mine/cli.py", 4}, kThreading}});
  EXPECT_EQ(blame_of(id).basis, Basis::kLibraryLine);
  EXPECT_EQ(blame_of(id).site->line, 3700);
  EXPECT_EQ(blame_of(id, {.user_code = {"mine/*"}}).site->line, 4);
}

TEST_F(Blaming, ShowsTheImportChainAndTheLibraryThatOwnsTheMemory) {
  const uint32_t id =
      stack({.python = {{"/job/tuning.py", 2},
                        {"<frozen importlib._bootstrap>", 1, "_load"},
                        {"/job/train.py", 5}},
             .native = {{"/nowhere/libcublas.so.13", 1}, {"/nowhere/libcusolver.so.12", 1}},
             .api = "cuMemAlloc_v2"});
  const Blame& blame = blame_of(id);
  EXPECT_EQ(blame.site->line, 2);
  EXPECT_EQ(blame.library, "cuSOLVER");
  EXPECT_EQ(blame.api, "cuMemAlloc");
  EXPECT_EQ(job.processes[0]->stacks.imports(id).at(0)->line, 5);
}

// A frame in a copy of symbols_subject.cpp's library.
class NativeBlaming : public Blaming {
 protected:
  NativeBlaming() {
    std::filesystem::copy_file(build_path("tests/lib/libsymbols_subject.so"), library);
    void* const handle = dlopen(library.c_str(), RTLD_NOW);
    call_line = reinterpret_cast<int (*)(void (*)(int))>(dlsym(handle, "run_plan"))(note_caller);
    dlclose(handle);
  }

  static void note_caller(int line) {
    char* const caller = static_cast<char*>(__builtin_return_address(0));
    Dl_info module;
    dladdr(caller, &module);
    address = caller - static_cast<char*>(module.dli_fbase);
    inlined_line = line;
  }

  std::string library = scratch / "libplans.so";
  int call_line = 0;
  static inline int inlined_line = 0;
  static inline uint64_t address = 0;
};

TEST_F(NativeBlaming, FindsInlinedLinesAndStoresThemForOtherMachines) {
  const uint32_t id = stack({.native = {{library, address}}});
  blame_of(id);
  store_symbols(job, scratch.path());
  std::filesystem::remove(library);

  const Sites sites = load().stacks.sites(id);
  ASSERT_EQ(sites.size(), 2);
  EXPECT_EQ(sites[0]->function, "plans::Plan::resize");
  EXPECT_EQ(sites[0]->line, inlined_line);
  EXPECT_EQ(sites[1]->line, call_line);
  EXPECT_EQ(sites[1]->source, "plans::Plan::resize(hook);");
  EXPECT_THAT(job.warnings(), IsEmpty());
}

TEST_F(NativeBlaming, NamesNoLineOfARebuiltBinary) {
  EXPECT_EQ(blame_of(stack({.native = {{library, address, "another build"}}})).site->line, 0);
  EXPECT_THAT(job.warnings(), ElementsAre(HasSubstr("rebuilt since the job ran")));
}

TEST_F(Blaming, StoredSourceLinesOutliveEditsAndOtherFilesAreNeverQuoted) {
  const uint32_t id =
      stack({{{scratch.write("job.py", "\tx = 1\r\n"), 1}, {scratch.write("key", "secret\n"), 1}}});
  blame_of(id);
  store_symbols(job, scratch.path());
  scratch.write("job.py", "import os\nx = 1\n");
  const Sites sites = load().stacks.sites(id);
  EXPECT_EQ(sites.at(0)->source, "x = 1");
  EXPECT_EQ(sites.at(1)->source, "");

  scratch.write("run-id", "a\n");
  const Job alone = load_job({job.processes.at(0)->folder});
  EXPECT_EQ(alone.processes.at(0)->stacks.sites(id).at(0)->source, "x = 1");
}

TEST_F(Blaming, ALineOnWhichTwoTracesDisagreeIsNotQuoted) {
  const Scratch traces;
  uint32_t id = 0;
  for (const std::string name : {"before", "after"}) {
    TraceBuilder run(name.size());
    id = run.stack({{{scratch.write("job.py", name + "()\n"), 1}}});
    run.write(traces / name);
    store_symbols(load_job({traces / name}), traces / name);
  }
  const Job both = load_job({traces / "before", traces / "after"});
  EXPECT_EQ(both.processes.at(0)->stacks.sites(id).at(0)->source, "");
  EXPECT_THAT(both.warnings(), testing::Contains(HasSubstr("differs between these traces")));
}

TEST(Arguments, AreReadAsPeopleTypeThem) {
  EXPECT_THAT(gpus_argument("--gpus", "0, 2-4"), ElementsAre(0, 2, 3, 4));
  EXPECT_EQ(time_argument("--at", "1.5"), 1'500'000'000);
  EXPECT_EQ(time_argument("--at", "10 us"), 10'000);
  for (const char* text : {"", "0,", "3-1", "one", "-1", "0-99999"}) {
    EXPECT_THROW(gpus_argument("--gpus", text), std::invalid_argument) << text;
  }
  for (const char* text : {"", "soon", "-1", "nan", "5 parsecs"}) {
    EXPECT_THROW(time_argument("--at", text), std::invalid_argument) << text;
  }
}

}  // namespace
}  // namespace vramtrace::test
