// Each version-N/ has a trace that the recorder of format version N wrote, and the stable keys of
// its report. Neither may change once that version is released. record.py makes the next one.
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "proto/format.h"
#include "tests/support/report.h"

namespace vramtrace::test {
namespace {

using nlohmann::json;

// `actual` without the keys that `expected` lacks.
json with_keys_of(const json& expected, json actual) {
  if (expected.is_object() && actual.is_object()) {
    json kept = json::object();
    for (const auto& [key, value] : expected.items()) {
      if (actual.contains(key)) kept[key] = with_keys_of(value, actual[key]);
    }
    return kept;
  }
  if (expected.is_array() && actual.is_array()) {
    for (size_t at = 0; at < std::min(expected.size(), actual.size()); ++at) {
      actual[at] = with_keys_of(expected[at], actual[at]);
    }
  }
  return actual;
}

class StoredTrace : public testing::TestWithParam<uint32_t> {
 protected:
  std::string folder = source_path("tests/stored/version-" + std::to_string(GetParam()));
  json report = json_report(Scratch(), folder + "/trace");
};

TEST_P(StoredTrace, GivesItsExpectedReport) {
  json expected = json::parse(read_file(folder + "/report.json"));
  // A later release may find more.
  ASSERT_FALSE(expected["findings"].empty());
  for (const json& finding : expected["findings"]) {
    EXPECT_TRUE(std::ranges::any_of(report["findings"], [&](const json& one) {
      return with_keys_of(finding, one) == finding;
    })) << finding;
  }
  expected.erase("findings");
  EXPECT_EQ(json::diff(expected, with_keys_of(expected, report)), json::array());
}

// These values come from job.py, and not from any report.
TEST_P(StoredTrace, NeedsItsCheckpointItsRingAndItsSymbols) {
  const json& killed = report["processes"].at(1);
  EXPECT_EQ(killed["complete"], false);
  EXPECT_GT(killed["dropped_events"], 0);
  const json& end = killed["gpus"].at(1)["end"];
  EXPECT_EQ(end["tensor_bytes"], 40 * (4 << 20));
  EXPECT_EQ(end["direct_bytes"], (32 + 6) << 20);
  EXPECT_EQ(end["sites"].at(0)["site"]["source"], "report(step << 40, 4 * MIB, 0, 0, device)");
  EXPECT_EQ(report["warnings"].size(), 1) << report["warnings"];
}

TEST_P(StoredTrace, CountsMarkedStepsFromFormat2On) {
  for (const json& process : report["processes"]) {
    const json& loop = process["loop"];
    EXPECT_EQ(loop.is_null() ? json() : loop["steps"], GetParam() > 1 ? json(40) : json());
  }
}

INSTANTIATE_TEST_SUITE_P(EveryVersion, StoredTrace, testing::Range(1U, format::kVersion + 1),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace vramtrace::test
