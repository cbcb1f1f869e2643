// pprof's profile.proto: what each stack held at the peak and at the end, and what it ever took.
// The ledger has all of that, so dropped events change nothing here.
#include <array>
#include <map>
#include <protozero/pbf_writer.hpp>

#include "analyzer/reports/export/export.h"

namespace vramtrace {

namespace {

// Field numbers, by message.
namespace pprof {
enum Profile : uint8_t {
  kSampleType = 1,
  kSample,
  kMapping,
  kLocation,
  kFunction,
  kString,
  kTimeNanos = 9,
  kDurationNanos,
  kComment = 13,
  kDefaultSampleType
};
enum ValueType : uint8_t { kType = 1, kUnit };
enum Sample : uint8_t { kLocationIds = 1, kValues, kLabel };
enum Label : uint8_t { kKey = 1, kText };
enum Mapping : uint8_t { kHasFunctions = 7, kHasFilenames, kHasLineNumbers };
enum Location : uint8_t { kMappingId = 2, kLine = 4 };
enum Line : uint8_t { kFunctionId = 1, kNumber };
enum Function : uint8_t { kName = 2, kFilename = 4 };
constexpr uint8_t kId = 1;
}  // namespace pprof

constexpr std::array<std::pair<const char*, const char*>, 7> kSampleTypes = {
    {{"peak_space", "bytes"},
     {"peak_objects", "count"},
     {"inuse_space", "bytes"},
     {"inuse_objects", "count"},
     {"alloc_space", "bytes"},
     {"alloc_objects", "count"},
     {"pinned_peak_space", "bytes"}}};

using SampleValues = std::array<uint64_t, kSampleTypes.size()>;

// The fields of a message may come in any order, so each goes out as soon as it is known.
class ProfileWriter {
 public:
  explicit ProfileWriter(OutputFile& file) : file_(file) { text_id(""); }

  void describe(const Export& task) {
    for (const auto& [type, unit] : kSampleTypes) {
      write(pprof::kSampleType,
            numbers({{pprof::kType, text_id(type)}, {pprof::kUnit, text_id(unit)}}));
    }
    // It tells pprof that there is no binary to look for.
    write(pprof::kMapping, numbers({{pprof::kId, 1},
                                    {pprof::kHasFunctions, 1},
                                    {pprof::kHasFilenames, 1},
                                    {pprof::kHasLineNumbers, 1}}));
    file_.write(numbers({{pprof::kTimeNanos, task.job.start_unix_ns()},
                         {pprof::kDurationNanos, task.job.duration_ns()},
                         {pprof::kDefaultSampleType, text_id(kSampleTypes[0].first)}}));
    for (const std::string& note : task.notes)
      file_.write(numbers({{pprof::kComment, text_id(note)}}));
  }

  void add_sample(const Process& process, uint16_t device, const char* memory, const Sites& sites,
                  const SampleValues& values) {
    static const Site kNoStack{.function = "[no stack]"};
    if (values == SampleValues()) return;
    std::vector<uint64_t> locations;
    for (const Site* site : sites) locations.push_back(location_id(site));
    if (sites.empty()) locations.push_back(location_id(&kNoStack));
    std::string bytes;
    protozero::pbf_writer sample(bytes);
    sample.add_packed_uint64(pprof::kLocationIds, locations.begin(), locations.end());
    sample.add_packed_uint64(pprof::kValues, values.begin(), values.end());
    const auto label = [&](const char* key, const std::string& text) {
      sample.add_message(pprof::kLabel,
                         numbers({{pprof::kKey, text_id(key)}, {pprof::kText, text_id(text)}}));
    };
    label("host", process.identity().host);
    label("process", process.label());
    label("gpu",
          device == ledger::kHost ? "host" : "GPU " + std::to_string(process.gpu(device).index));
    label("memory", memory);
    write(pprof::kSample, bytes);
  }

 private:
  static std::string numbers(std::initializer_list<std::pair<uint8_t, uint64_t>> fields) {
    std::string bytes;
    protozero::pbf_writer message(bytes);
    for (const auto& [field, value] : fields) message.add_uint64(field, value);
    return bytes;
  }

  void write(pprof::Profile field, const std::string& value) {
    std::string bytes;
    protozero::pbf_writer(bytes).add_bytes(field, value);
    file_.write(bytes);
  }

  uint64_t text_id(const std::string& text) {
    const auto [known, is_new] = texts_.try_emplace(text, texts_.size());
    if (is_new) write(pprof::kString, text);
    return known->second;
  }

  // With no system name, pprof does not try to demangle "<module>" away.
  uint64_t function_id(const Site& site) {
    const uint64_t name = text_id(site.function);
    const uint64_t file = text_id(site.file);
    const auto [known, is_new] = functions_.try_emplace({name, file}, functions_.size() + 1);
    if (is_new) {
      write(pprof::kFunction,
            numbers({{pprof::kId, known->second}, {pprof::kName, name}, {pprof::kFilename, file}}));
    }
    return known->second;
  }

  uint64_t location_id(const Site* site) {
    const auto [known, is_new] = locations_.try_emplace(site, locations_.size() + 1);
    if (!is_new) return known->second;
    std::string bytes = numbers({{pprof::kId, known->second}, {pprof::kMappingId, 1}});
    protozero::pbf_writer(bytes).add_message(
        pprof::kLine,
        numbers({{pprof::kFunctionId, function_id(*site)}, {pprof::kNumber, site->line}}));
    write(pprof::kLocation, bytes);
    return known->second;
  }

  OutputFile& file_;
  std::map<std::string, uint64_t> texts_;
  std::map<std::pair<uint64_t, uint64_t>, uint64_t> functions_;
  std::map<const Site*, uint64_t> locations_;
};

void add_stacks(ProfileWriter& profile, const Process& process) {
  for (const ledger::StackTotals& totals : process.state().stacks) {
    if (totals.memory == Memory::kCache) continue;
    const ledger::Amount peak = process.ledger.at_peak(totals);
    const ledger::Amount end = process.ledger.at_end(totals);
    profile.add_sample(process, totals.device, kind_of({.detail = detail_of(totals.memory)}),
                       process.stacks.sites(totals.stack),
                       totals.memory == Memory::kPinned
                           ? SampleValues{0, 0, 0, 0, 0, 0, peak.bytes}
                           : SampleValues{peak.bytes, peak.blocks, end.bytes, end.blocks,
                                          totals.allocated.bytes, totals.allocated.blocks});
  }
}

// With these, the profile adds up to the report's totals.
void add_other_parts(ProfileWriter& profile, const Process& process, const GpuUse& use) {
  static const Site kContext{.function = "[context]"};
  static const Site kCached{.function = "[cached]"};
  static const Site kUnattributed{.function = "[unattributed]"};
  const auto add = [&](const char* memory, const Sites& sites, std::optional<uint64_t> peak,
                       std::optional<uint64_t> end) {
    profile.add_sample(process, use.gpu.ordinal, memory, sites,
                       {peak.value_or(0), 0, end.value_or(0)});
  };
  Sites opener = process.stacks.sites(context_of(use).stack);
  opener.insert(opener.begin(), &kContext);
  add("context", opener, use.peak.context_bytes, use.end.context_bytes);
  add("cached", {&kCached}, use.peak.cached_bytes, use.end.cached_bytes);
  add("unattributed", {&kUnattributed}, use.peak.unattributed_bytes, use.end.unattributed_bytes);
}

}  // namespace

void export_pprof(Export& task, OutputFile& file) {
  ProfileWriter profile(file);
  profile.describe(task);
  for (const Process* process : task.processes) {
    add_stacks(profile, *process);
    for (const GpuUse& use : process->gpus) add_other_parts(profile, *process, use);
  }
}

}  // namespace vramtrace
