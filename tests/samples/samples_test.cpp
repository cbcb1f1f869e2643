// Runs every sample on the simulator, by the command that it shows, and checks the report against
// the sample's marks and against PyTorch's own figures.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "tests/samples/hardware.h"
#include "tests/samples/sample.h"
#include "tests/support/command.h"
#include "tests/support/report.h"

namespace vramtrace::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

struct Variant {
  fs::path file;
  std::string linkage;  // A folder of build/samples. Empty for PyTorch.

  std::string python() const {
    return file.string().find("samples/trainers/") != std::string::npos
               ? cache_path("trainers/bin/python")
               : torch_python();
  }
};

void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.file.filename(); }

bool above_a_note(const json& finding) { return finding.at("severity") != "note"; }

void expect_parts_add_up(const json& account) {
  int64_t sum = 0;
  for (const char* part :
       {"tensor_bytes", "cached_bytes", "direct_bytes", "context_bytes", "unattributed_bytes"}) {
    const json& bytes = account.at(part);
    if (bytes.is_null()) continue;
    EXPECT_GE(bytes.get<int64_t>(), 0) << part;
    sum += bytes.get<int64_t>();
  }
  EXPECT_EQ(account.at("total_bytes"), sum);
}

// One command of a sample, run in a folder that looks like the root of the checkout.
class SampleRun {
 public:
  SampleRun(const Variant& variant, std::string command) : pytorch_(variant.linkage.empty()) {
    fs::create_directory_symlink(source_path("samples"), scratch_ / "samples");
    fs::create_directories(scratch_ / "build/samples");
    std::string path = build_path("bin") + ':';
    if (pytorch_) {
      path += fs::path(variant.python()).parent_path().string() + ':';
    } else {
      fs::create_directory_symlink(build_path("samples/" + variant.linkage),
                                   scratch_ / "build/samples/shared");
    }
    result =
        scratch_.run({"sh", "-c", std::move(command)}, {{"PATH", path + std::getenv("PATH")},
                                                        {"WITNESS_DIRECTORY", witnesses_.path()},
                                                        {"GLOO_SOCKET_IFNAME", "lo"},
                                                        {"NCCL_SOCKET_IFNAME", "lo"},
                                                        {"HF_HUB_DISABLE_TELEMETRY", "1"},
                                                        {"HF_HUB_OFFLINE", "1"},
                                                        {"OMP_NUM_THREADS", "1"},
                                                        {"VRAMTRACE_RUN_ID", "sample"}});
  }

  void read_report() {
    report = json_report(scratch_, "vramtrace-sample");
    EXPECT_EQ(report.at("simulated"), !on_hardware() || getenv("VRAMTRACE_SIM_STATE") != nullptr);
    for (const json& process : report.at("processes")) {
      EXPECT_EQ(process.at("complete"), true);
      EXPECT_EQ(process.at("dropped_events"), 0);
      for (const json& gpu : process.at("gpus")) {
        gpus.push_back(gpu);
        expect_parts_add_up(gpu.at("peak"));
        expect_parts_add_up(gpu.at("end"));
      }
    }
    // A job that opened no context gets a warning that says so. So may one in a container.
    if (!gpus.empty() && !on_hardware()) {
      EXPECT_THAT(report.at("warnings").get<std::vector<std::string>>(),
                  testing::Each(testing::StartsWith("the job saved tensors")));
    }
    if (pytorch_) expect_pytorch_agrees();
  }

  bool is_at(const json& site, const Mark& mark) const {
    std::error_code missing;
    return !site.is_null() && site.at("line") == mark.line &&
           fs::equivalent(scratch_ / site.at("file"), mark.file, missing);
  }

  // Marks number the GPUs from 0, and a real job may have been given others.
  int index_of(int marked) const {
    for (const json& gpu : gpus) {
      if (on_hardware() && gpu.at("ordinal") == marked) return gpu.at("gpu");
    }
    return marked;
  }

  Result result;
  json report;
  std::vector<json> gpus;  // Of all processes.

 private:
  // Both sides are {pid: {ordinal with a context: most tensor bytes}}.
  void expect_pytorch_agrees() const {
    json ours = json::object();
    for (const json& process : report.at("processes")) {
      for (const json& gpu : process.at("gpus")) {
        ours[process.at("pid").dump()][gpu.at("ordinal").dump()] = gpu.at("max_tensor_bytes");
      }
    }
    json theirs = json::object();
    for (const fs::path& file : fs::directory_iterator(witnesses_.path())) {
      const json contexts = json::parse(read_file(file));
      if (!contexts.empty()) theirs[file.filename().string()] = contexts;
    }
    EXPECT_EQ(ours, theirs);
  }

  bool pytorch_;
  Scratch scratch_;
  Scratch witnesses_;
};

void expect_blame(const SampleRun& run, const Mark& mark) {
  std::vector<json> found;
  for (const json& finding : run.report.at("findings")) {
    if (finding.at("kind") == mark.kind && above_a_note(finding)) found.push_back(finding);
  }
  ASSERT_EQ(found.size(), 1) << "findings of this kind above a note";
  const json& finding = found[0];
  EXPECT_TRUE(run.is_at(finding.at("site"), mark)) << "it is at " << finding.at("site");
  EXPECT_EQ(finding.at("pids").size(), mark.processes);
  if (mark.gpu) {
    EXPECT_EQ(finding.at("gpus"), json::array({run.index_of(*mark.gpu)}));
  }
  if (mark.mebibytes_a_step) {
    const double rate = *mark.mebibytes_a_step << 20;
    EXPECT_NEAR(finding.at("figures").at("bytes_per_step").get<double>(), rate, rate / 20);
  }
  if (!mark.cause.empty()) {
    EXPECT_EQ(finding.at("cause"), mark.cause);
  }
  EXPECT_THAT(run.result.err,
              HasSubstr(mark.file.filename().string() + ':' + std::to_string(mark.line)));
}

void expect_other_site(const SampleRun& run, const Mark& mark) {
  for (const json& finding : run.report.at("findings")) {
    for (const json& site : finding.at("other_sites")) {
      if (above_a_note(finding) && run.is_at(site, mark)) return;
    }
  }
  ADD_FAILURE() << "no finding has this line among its other sites";
}

void expect_holds(const SampleRun& run, const Mark& mark) {
  const json& sites = run.gpus.at(0).at("peak").at("sites");
  const auto entry = std::find_if(sites.begin(), sites.end(), [&](const json& candidate) {
    return run.is_at(candidate.at("site"), mark);
  });
  ASSERT_TRUE(entry != sites.end()) << "the line holds nothing at the peak";
  if (mark.blocks) {
    EXPECT_EQ(entry->at("count"), *mark.blocks);
  } else {
    EXPECT_TRUE(entry == sites.begin()) << "more is held by " << sites.front().at("site");
  }
}

void expect_unattributed(const SampleRun& run, const Mark& mark) {
  EXPECT_GT(run.gpus.at(0).at("end").at("unattributed_bytes"), 0);
  for (const json& growth : run.gpus.at(0).at("hidden_growth")) {
    if (run.is_at(growth.at("site"), mark)) return;
  }
  ADD_FAILURE() << "no hidden growth is placed at this line";
}

// A sample that marks no storing line has none, or has it where it allocates.
void expect_keeper(const SampleRun& run, const Sample& sample, const json& leak) {
  const json& keeper = leak.at("keeper");
  ASSERT_EQ(keeper.is_null() ? json("") : keeper.at("path"), sample.keeper);
  if (keeper.is_null()) return;
  EXPECT_THAT(run.result.err, HasSubstr("Kept by " + sample.keeper));
  const json& site = keeper.at("site");
  const auto mark = std::ranges::find(sample.marks, "stores", &Mark::kind);
  if (mark != sample.marks.end()) {
    EXPECT_TRUE(run.is_at(site, *mark)) << "it is stored at " << site;
  } else {
    EXPECT_EQ(site, keeper.at("kind") == "exception" ? json() : leak.at("site"));
  }
}

void expect_mark(const SampleRun& run, const Mark& mark) {
  const std::string claim =
      mark.kind + " at " + mark.file.string() + ':' + std::to_string(mark.line);
  SCOPED_TRACE(claim);
  if (mark.blame) {
    expect_blame(run, mark);
  } else if (mark.kind == "also") {
    expect_other_site(run, mark);
  } else if (mark.kind == "holds") {
    expect_holds(run, mark);
  } else if (mark.kind == "unattributed") {
    expect_unattributed(run, mark);
  }
}

void expect_report(SampleRun& run, const Sample& sample) {
  run.read_report();
  for (const Mark& mark : sample.marks) expect_mark(run, mark);
  std::string fixes;
  for (const json& finding : run.report.at("findings")) {
    if (above_a_note(finding)) fixes += finding.at("fix").get<std::string>() + '\n';
    if (above_a_note(finding) && finding.at("kind") == "growth")
      expect_keeper(run, sample, finding);
    const bool marked = std::ranges::any_of(
        sample.marks, [&](const Mark& mark) { return finding.at("kind") == mark.kind; });
    EXPECT_TRUE(marked || !above_a_note(finding)) << "false alarm: " << finding.at("summary");
  }
  EXPECT_EQ(sample.fixes.empty(), fixes.empty()) << "say what the fix says: " << fixes;
  for (const std::string& words : sample.fixes) EXPECT_THAT(fixes, HasSubstr(words));
  if (sample.marks.empty()) {
    EXPECT_FALSE(run.gpus.empty()) << "the report is quiet because it saw nothing";
  }
}

void check(const Variant& variant, const Sample& sample) {
  for (std::string command : sample.commands) {
    if (const std::string lack = fit_to_hardware(command); !lack.empty()) GTEST_SKIP() << lack;
    SampleRun run(variant, command);
    ASSERT_EQ(run.result.status, sample.status) << command << '\n' << run.result.err;
    EXPECT_THAT(run.result.err, testing::Not(HasSubstr("not modelled")));
    expect_report(run, sample);
    if (testing::Test::HasFailure()) std::cout << command << '\n' << run.result.err;
  }
}

class Broken : public testing::TestWithParam<Variant> {};
class Healthy : public testing::TestWithParam<Variant> {};

TEST_P(Broken, IsBlamedAtItsLine) {
  const Sample sample = read_sample(GetParam().file);
  ASSERT_FALSE(sample.marks.empty()) << "mark its guilty line, or move it to healthy/";
  check(GetParam(), sample);
}

TEST_P(Broken, HasAQuietTwin) {
  Sample twin{.commands = read_sample(GetParam().file).commands};
  for (std::string& command : twin.commands) command += " --fixed";
  check(GetParam(), twin);
}

TEST_P(Healthy, IsQuiet) {
  const Sample sample = read_sample(GetParam().file);
  ASSERT_TRUE(sample.marks.empty()) << "a sample with marks does not belong in healthy/";
  check(GetParam(), sample);
}

auto samples_in(const std::string& folder, const std::string& linkage = "") {
  std::vector<Variant> variants;
  for (const fs::path& file : list_samples(source_path("samples/" + folder))) {
    variants.push_back({file, linkage});
  }
  return testing::ValuesIn(variants);
}

std::string name_of(const testing::TestParamInfo<Variant>& test) { return test.param.file.stem(); }

const char* static_build() { return on_hardware() ? "static" : "simulated-static"; }

INSTANTIATE_TEST_SUITE_P(SharedRuntime, Broken, samples_in("cuda", "shared"), name_of);
INSTANTIATE_TEST_SUITE_P(SharedRuntime, Healthy, samples_in("cuda/healthy", "shared"), name_of);
INSTANTIATE_TEST_SUITE_P(StaticRuntime, Broken, samples_in("cuda", static_build()), name_of);
INSTANTIATE_TEST_SUITE_P(StaticRuntime, Healthy, samples_in("cuda/healthy", static_build()),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Torch, Broken, samples_in("pytorch"), name_of);
INSTANTIATE_TEST_SUITE_P(Torch, Healthy, samples_in("pytorch/healthy"), name_of);
INSTANTIATE_TEST_SUITE_P(Trainers, Broken, samples_in("trainers"), name_of);
INSTANTIATE_TEST_SUITE_P(Trainers, Healthy, samples_in("trainers/healthy"), name_of);

}  // namespace
}  // namespace vramtrace::test
