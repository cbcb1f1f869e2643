#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "analyzer/model/job.h"
#include "tests/support/report.h"

namespace vramtrace::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Notebook : public testing::Test {
 protected:
  Result record(const Arguments& arguments) {
    const std::string python = cache_path("notebook/bin/python");
    Result result = scratch.run(
        Arguments{vramtrace(), "run", "--simulate", "2", "-o", "trace", "--", python} + arguments,
        {{"V", vramtrace()}, {"HOME", scratch.path()}});
    EXPECT_EQ(result.status, 0) << result.err;
    return result;
  }

  Result run_cells(const std::vector<std::string>& cells) {
    scratch.write("cells.json", json(cells).dump());
    return record({source_path("tests/notebooks/client.py"), "cells.json"});
  }

  static std::string place(const json& site) {
    return site["file"].get<std::string>() + ":" + site["line"].dump() + " " +
           site["source"].get<std::string>();
  }

  static std::vector<std::string> holders(const json& report) {
    std::vector<std::string> places;
    for (const json& held : report["processes"].at(0)["gpus"].back()["end"]["sites"]) {
      places.push_back(place(held["site"]));
    }
    return places;
  }

  const std::string load_cuda =
      "import ctypes\ncuda, block = ctypes.CDLL('libcudart.so.13'), ctypes.c_void_p()\n";
  Scratch scratch;
};

TEST_F(Notebook, CellsAreBlamedByNumberAndTextWhileTheKernelLives) {
  const Result result = run_cells({
      "import torch\nkept = []",
      "def step(x):\n    x.mul(2).sum()\n    kept.append(x + 1)  # größer",
      "stray = torch.zeros(1, device='cuda')",
      "x = torch.ones(1 << 21, device='cuda:1')\nfor _ in range(60):\n    step(x)",
      "#!$V report trace --json >live.json",
      "print(len(kept))",
  });
  EXPECT_EQ(result.out, "60\n");
  EXPECT_THAT(result.err, AllOf(HasSubstr("Cell In[2]:3 in step"), HasSubstr("Cell In[3]:1")));

  const json live = json::parse(read_file(scratch / "live.json"));
  EXPECT_EQ(live["processes"].at(0)["complete"], false);
  std::map<std::string, std::string> blamed;
  for (const json& finding : live["findings"]) blamed[finding["kind"]] = place(finding["site"]);
  EXPECT_EQ(blamed["growth"], "Cell In[2]:3 kept.append(x + 1)  # größer");
  EXPECT_EQ(blamed["stray-context"], "Cell In[3]:1 stray = torch.zeros(1, device='cuda')");

  // The kernel's own clean-up does not make the leak harmless.
  const json ended = json_report(scratch, "trace");
  ASSERT_EQ(ended["processes"].at(0)["complete"], true);
  for (const json& finding : ended["findings"]) EXPECT_NE(finding["severity"], "note") << finding;
}

TEST_F(Notebook, AnIdleKernelSaysWhatItsCellsKeep) {
  const std::string shown =
      "torch.ones(64 << 20, dtype=torch.uint8, device='cuda').untyped_storage";
  const std::string loop =
      "for _ in range(60):\n    y = torch.ones(1 << 21, device='cuda')\n    y.sum()\n"
      "    kept.append(y)";
  run_cells(
      {"import torch\nkept = []", shown, shown, loop, "#!$V keepers trace --json >keepers.json"});
  const json answer = json::parse(read_file(scratch / "keepers.json"))["processes"].at(0);
  EXPECT_EQ(answer["answered"], true);
  EXPECT_EQ(answer["keepers"].at(0)["path"], "kept[*]");
  EXPECT_EQ(place(answer["keepers"].at(0)["site"]), "Cell In[4]:4 kept.append(y)");
  EXPECT_EQ(answer["keepers"].at(1)["path"], "Out[*]");
  EXPECT_EQ(answer["keepers"].at(1)["bytes"], 128 << 20);
}

TEST_F(Notebook, RerunsThreadsMagicsAndErrorsKeepTheirCells) {
  const std::string rerun = "cuda.cudaMalloc(ctypes.byref(block), 8 << 20)";
  const Result result = run_cells({
      load_cuda + "token = 'hunter2'\ncuda.cudaFree(None)",
      rerun,
      "import threading\ndef work():\n    cuda.cudaMalloc(ctypes.byref(block), 6 << 20)",
      "thread = threading.Thread(target=work)\nthread.start()\nthread.join()",
      rerun,
      "%time cuda.cudaMalloc(ctypes.byref(block), 4 << 20)",
      "cuda.cudaMalloc(ctypes.byref(block), 2 << 20) / 0",
      // What the recorder reads is the job's to spoil.
      // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): one cell, on two lines
      "import linecache\nlinecache.cache.update(dict.fromkeys(linecache.cache, (1, None)))\n"
      "get_ipython().compile._filename_map.update(dict.fromkeys(linecache.cache, 'x'))\n"
      "cuda.cudaMalloc(ctypes.byref(block), 1 << 20)\nprint('unharmed')",
  });
  EXPECT_THAT(result.out, testing::EndsWith("ZeroDivisionError\nunharmed\n"));
  EXPECT_THAT(holders(json_report(scratch, "trace")),
              ElementsAre("Cell In[5]:1 " + rerun,
                          "Cell In[3]:3 cuda.cudaMalloc(ctypes.byref(block), 6 << 20)",
                          AllOf(HasSubstr("Cell In[6]:1 "), HasSubstr("4 << 20")),
                          "Cell In[7]:1 cuda.cudaMalloc(ctypes.byref(block), 2 << 20) / 0",
                          HasSubstr("/ipykernel_")));
  const Job job = load_job({scratch / "trace"});
  std::string stored;
  for (const auto& [file, cell] : job.processes.at(0)->records->cells) {
    for (const auto& [line, text] : cell.lines) stored += text;
  }
  EXPECT_THAT(stored, AllOf(HasSubstr("cudaFree(None)"), Not(HasSubstr("hunter2"))));
}

TEST_F(Notebook, IPythonInATerminalIsBlamedLikewise) {
  record({"-m", "IPython", "-c", load_cuda + "cuda.cudaMalloc(ctypes.byref(block), 1 << 20)"});
  EXPECT_THAT(holders(json_report(scratch, "trace")),
              Contains("Cell In[1]:3 cuda.cudaMalloc(ctypes.byref(block), 1 << 20)"));
}

}  // namespace
}  // namespace vramtrace::test
