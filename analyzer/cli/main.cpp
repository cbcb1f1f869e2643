// The command line. CLI11 is slow to compile, so no other file includes it.
#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include <cstdio>
#include <filesystem>

#include "analyzer/base/strings.h"
#include "analyzer/cli/check.h"
#include "analyzer/cli/diff.h"
#include "analyzer/cli/doctor/doctor.h"
#include "analyzer/cli/export.h"
#include "analyzer/cli/fit/fit.h"
#include "analyzer/cli/keepers.h"
#include "analyzer/cli/output.h"
#include "analyzer/cli/report.h"
#include "analyzer/cli/run.h"
#include "analyzer/cli/simulate.h"
#include "analyzer/cli/top.h"

namespace vramtrace {

namespace {

constexpr int kUnusableInput = 2;

// Each add_ function declares one command, whose callback leaves its exit status here.
struct Program {
  CLI::App app{"Says which line of a CUDA or PyTorch job put what on which GPU.", "vramtrace"};
  int status = 0;
  Command command;  // What follows "--".

  // The options live as long as the callback.
  template <typename Options, typename Action>
  std::pair<CLI::App*, Options*> add(const char* name, const char* purpose, const char* examples,
                                     Action action) {
    const auto options = std::make_shared<Options>();
    CLI::App* subcommand = app.add_subcommand(name, purpose);
    subcommand->footer(std::string("Examples:\n") + examples);
    subcommand->callback([this, options, action] { status = action(*options); });
    return {subcommand, options.get()};
  }

  // The job's words never pass through CLI11, which would split "[a,b]" and act on "--help".
  void take_command(CLI::App* subcommand) {
    subcommand->prefix_command();
    subcommand->parse_complete_callback([this, subcommand] {
      const Command before_dashes = subcommand->remaining();
      if (!before_dashes.empty()) {
        if (before_dashes.front().starts_with('-')) refuse_option(before_dashes.front());
        if (whole_number(before_dashes.front())) refuse_count(*subcommand, before_dashes.front());
        if (has_dashes) command.insert(command.begin(), "--");
        command.insert(command.begin(), before_dashes.begin(), before_dashes.end());
      }
      if (command.empty()) throw CLI::RequiredError("A command to run, after --,");
    });
  }

  // `run` both simulates and reports, so it is given those commands' options.
  [[noreturn]] void refuse_option(const std::string& word) const {
    const std::string name = word.substr(0, word.find('='));
    for (const auto& [owner, usage] :
         {std::pair("simulate", "vramtrace simulate {} ... -- vramtrace run -- COMMAND"),
          {"run", "vramtrace simulate -- vramtrace run {} ... -- COMMAND"},
          {"report", "vramtrace report TRACE {} ..., after the run"},
          {"check", "vramtrace check TRACE {} ..., after the run"}}) {
      if (app.get_subcommand(owner)->get_option_no_throw(name) == nullptr) continue;
      throw std::invalid_argument(fmt::format("{} is an option of {}: {}", name, owner,
                                              fmt::format(fmt::runtime(usage), name)));
    }
    throw CLI::ExtrasError({word});
  }

  [[noreturn]] static void refuse_count(const CLI::App& subcommand, const std::string& word) {
    throw std::invalid_argument(fmt::format(
        "{0} is not a command. For that many simulated GPUs: vramtrace {1} {0} -- COMMAND", word,
        subcommand.get_name() == "run" ? "run --simulate" : subcommand.get_name() + " --gpus"));
  }

  void require_command(const std::string& word) const {
    std::string names;
    for (const CLI::App* one : app.get_subcommands({})) {
      if (one->get_name() == word) return;
      names += (names.empty() ? "" : ", ") + one->get_name();
    }
    throw std::invalid_argument(fmt::format(
        "there is no command '{0}'; there are {1}. To record a job: vramtrace run -- COMMAND", word,
        names));
  }

  void parse(int count, char** words) {
    if (count > 1 && std::string_view(words[1]) == "help") {
      std::vector<std::string> reversed = {"--help"};
      if (count > 2) reversed.emplace_back(words[2]);
      return app.parse(reversed);
    }
    if (count > 1 && words[1][0] != '-') require_command(words[1]);
    char** const end = words + count;
    const bool launches = count > 1 && is_any(words[1], {"run", "simulate", "fit"});
    char** const dashes = launches ? std::find(words, end, std::string_view("--")) : end;
    has_dashes = dashes != end;
    if (has_dashes) command.assign(dashes + 1, end);
    app.parse(static_cast<int>(dashes - words), words);
  }

  bool has_dashes = false;
};

void add_user_code(CLI::App* app, std::vector<std::string>& user_code) {
  app->add_option("--user-code", user_code, "Blame only files that match; may be repeated")
      ->type_name("GLOB")
      ->allow_extra_args(false);
}

void add_redact(CLI::App* app, bool& redact) {
  app->add_flag("--redact", redact, "For sharing: leave out source lines and the command");
}

CLI::Option* add_gpus(CLI::App* app, const char* name, auto& choice, const char* help) {
  const auto choose = [&choice, name](const std::string& text) {
    choice = gpu_choice_argument(name, text);
  };
  return app->add_option_function<std::string>(name, choose, help)->type_name("GPUS");
}

void add_run(Program& program) {
  const auto [app, options] = program.add<RunOptions>(
      "run", "Record a job and report on it: run [OPTIONS] -- COMMAND...",
      "  vramtrace run -- python train.py\n"
      "  vramtrace run --simulate 2 -o trace -- torchrun --nproc-per-node 2 train.py",
      [&](const RunOptions& given) { return run_command(given, program.command); });
  app->add_option("-o,--output", options->output, "The trace directory (vramtrace-<run id>)")
      ->type_name("DIR");
  app->add_flag("--native", options->native, "Take native stacks for tensors too");
  app->add_flag("--cupti", options->cupti, "Use CUPTI as a second witness");
  app->add_option("--max-size", options->max_size, "The most that one process writes (1GiB)")
      ->type_name("SIZE");
  add_gpus(app, "--simulate", options->simulated_gpus, "Run on simulated GPUs: 2, h100 or h100:8");
  app->add_flag("--no-keepers", options->no_keepers,
                "Never pause the job to find what keeps memory");
  app->add_flag("--no-report", options->no_report, "Only record");
  add_user_code(app, options->user_code);
  program.take_command(app);
}

void add_simulate(Program& program) {
  const auto [app, options] = program.add<SimulateOptions>(
      "simulate", "Run a job on simulated GPUs: simulate [OPTIONS] -- COMMAND...",
      "  vramtrace simulate --gpus h100:2 -- python train.py\n"
      "  vramtrace simulate --memory 4GiB,80GiB -- vramtrace run -- python train.py",
      [&](const SimulateOptions& given) { return simulate_command(given, program.command); });
  add_gpus(app, "--gpus", options->gpus, "2, h100 or h100:8 (one for each --memory size)");
  app->add_option("--memory", options->memory,
                  "The memory of every GPU, or of each (by type, or 16GiB)")
      ->type_name("SIZE[,SIZE...]");
  app->add_option("--context-size", options->context_size,
                  "What a context takes (by type, or 343MiB)")
      ->type_name("SIZE");
  app->add_option("--kernel-time", options->kernel_time, "Busy time for each kernel (10us)")
      ->type_name("TIME");
  program.take_command(app);
}

void add_fit(Program& program) {
  const auto [app, options] = program.add<FitOptions>(
      "fit", "Find the largest {} that fits, with no GPU: fit --gpus GPUS -- COMMAND...",
      "  vramtrace fit --gpus h100 -- python train.py --batch-size {}\n"
      "  vramtrace fit --gpus a100:4 --steps 30 -- torchrun --nproc-per-node 4 train.py",
      [&](const FitOptions& given) { return fit_command(given, program.command); });
  add_gpus(app, "--gpus", options->machine.gpus, "The GPUs to simulate: h100, h100:8 or 2")
      ->required();
  app->add_option("--steps", options->steps, "Stop each trial after this many steps (10)")
      ->type_name("N");
  app->add_option("--memory", options->machine.memory, "Of each GPU (by type, or 16GiB)")
      ->type_name("SIZE");
  app->add_option("--margin", options->margin, "Kept free on each (3%, and 1GiB more for NCCL)")
      ->type_name("SIZE");
  app->add_option("--allow-writes", options->allowed_folders,
                  "Let trials really change this folder; may be repeated")
      ->type_name("DIR")
      ->allow_extra_args(false);
  app->add_flag("--json", options->json, "Print JSON");
  program.take_command(app);
}

void add_judging(CLI::App* app, JudgingOptions& options, std::vector<std::string>& user_code) {
  app->add_option("--expect-gpus", options.expect_gpus, "A context on any other GPU is stray")
      ->type_name("LIST");
  add_user_code(app, user_code);
  app->add_option("--suppress", options.suppress,
                  "Hide what its lines match: KIND [FILE [FUNCTION]]")
      ->type_name("FILE")
      ->allow_extra_args(false);
}

void add_diff(Program& program) {
  const auto [app, options] = program.add<DiffOptions>(
      "diff", "Compare the peaks of two jobs, by part, line, version and setting",
      "  vramtrace diff laptop-trace cluster-trace\n"
      "  vramtrace diff before after --json",
      diff_command);
  app->add_option("BEFORE", options->before, "A trace directory")->required();
  app->add_option("AFTER", options->after, "Another")->required();
  app->add_flag("--json", options->json, "Print JSON");
  add_user_code(app, options->user_code);
}

void add_report(Program& program) {
  const auto [app, options] = program.add<ReportOptions>(
      "report", "Say what a recorded job put on its GPUs, and what to change",
      "  vramtrace report trace\n"
      "  vramtrace report trace --at 90 --expect-gpus 1-3\n"
      "  vramtrace report trace --at oom --by module --top 20\n"
      "  vramtrace report node1/trace node2/trace --json",
      report_command);
  app->add_option("TRACE", options->traces, "Trace directories; several are merged")->required();
  app->add_flag("--json", options->json, "Print JSON");
  app->add_option("--html", options->html, "Also write a page with timelines and flame graphs")
      ->type_name("FILE")
      ->check([](const std::string& path) {
        std::error_code ignored;
        return std::filesystem::is_directory(path, ignored)
                   ? path + " is a directory. Name the page too: report TRACE --html FILE"
                   : "";
      });
  app->add_option("--at", options->at, "The moment to account for (peak)")
      ->type_name("peak|end|oom|TIME|SCOPE");
  app->add_option("--by", options->by, "The rows of an account (line)")->type_name("line|module");
  app->add_option("--top", options->top, "How many rows to show (5)")->type_name("N");
  add_redact(app, options->redact);
  add_judging(app, options->judging, options->user_code);
}

void add_top(Program& program) {
  const auto [app, options] = program.add<TopOptions>(
      "top", "Watch a running job's GPUs, processes, largest lines and findings",
      "  vramtrace top trace\n"
      "  vramtrace top trace --once\n"
      "  vramtrace top trace --prometheus /var/lib/node_exporter/job.prom",
      top_command);
  app->add_option("TRACE", options->traces, "Trace directories; several are merged")->required();
  app->add_option("--interval", options->interval, "The least time between screens (1s)")
      ->type_name("TIME");
  app->add_flag("--once", options->once, "Print once, as without a terminal");
  app->add_option("--prometheus", options->prometheus,
                  "Keep this file of metrics up to date, in place of the screen")
      ->type_name("FILE");
  add_user_code(app, options->user_code);
}

void add_keepers(Program& program) {
  const auto [app, options] = program.add<KeepersOptions>(
      "keepers", "Ask a running job which variables hold its GPU memory",
      "  vramtrace keepers trace\n"
      "  vramtrace keepers trace --json",
      keepers_command);
  app->add_option("TRACE", options->traces, "Trace directories; several are merged")->required();
  app->add_flag("--json", options->json, "Print JSON");
  app->add_option("--timeout", options->timeout, "How long to wait for the job's answer (10s)")
      ->type_name("TIME");
  add_user_code(app, options->user_code);
}

void add_export(Program& program) {
  const auto [app, options] = program.add<ExportOptions>(
      "export", "Write a trace for Perfetto, pprof, PyTorch's memory viewer or a database",
      "  vramtrace export trace --format perfetto -o job.pftrace\n"
      "  vramtrace export trace --format pprof -o job.pb.gz\n"
      "  vramtrace export trace --format pytorch --rank 0 --from 60 --to 70 -o job.pickle\n"
      "  vramtrace export trace --format csv -o job.csv.gz\n"
      "  vramtrace export jobs/* --format parquet --no-events -o tables",
      export_command);
  app->add_option("TRACE", options->traces, "Trace directories; several are merged")->required();
  app->add_option("--format", options->format, "perfetto, pprof, pytorch, csv or parquet")
      ->type_name("NAME")
      ->required();
  app->add_option("-o,--output", options->output,
                  "Gzipped if it ends in .gz; - is standard output; a folder for parquet")
      ->type_name("FILE")
      ->required();
  app->add_option("--rank", options->rank, "Only this rank")->type_name("N");
  app->add_option("--pid", options->pid, "Only this process")->type_name("N");
  app->add_option("--from", options->from, "Start this long into the job")->type_name("TIME");
  app->add_option("--to", options->to, "Stop this long into the job")->type_name("TIME");
  app->add_flag("--no-events", options->no_events, "For parquet: leave the table of events empty");
  add_redact(app, options->redact);
  add_user_code(app, options->user_code);
}

void add_check(Program& program) {
  const auto [app, options] = program.add<CheckOptions>(
      "check", "For CI: exit with 1 on a finding above a note, or when the trace is incomplete",
      "  vramtrace check trace --max-peak 20GiB --suppress vramtrace.supp\n"
      "  vramtrace check trace --fail-on stray-context,growth:note",
      check_command);
  app->add_option("TRACE", options->traces, "Trace directories; several are merged")->required();
  app->add_option("--max-peak", options->max_peak, "Fail if a process peaks higher on one GPU")
      ->type_name("SIZE");
  app->add_option("--fail-on", options->fail_on, "Fail only on these: KIND[:SEVERITY], all or none")
      ->type_name("KINDS")
      ->allow_extra_args(false);
  app->add_flag("--allow-partial", options->allow_partial,
                "Judge an incomplete trace by what it has");
  add_judging(app, options->judging, options->user_code);
}

void add_doctor(Program& program) {
  program.add<DoctorOptions>(
      "doctor", "Test what can be seen on this machine, briefly using its first visible GPU",
      "  vramtrace doctor\n"
      "  srun --gpus 1 vramtrace doctor",
      doctor_command);
}

int complain(const std::string& message, int status) {
  print_error(message);
  return status;
}

}  // namespace

}  // namespace vramtrace

int main(int count, char** words) {
  using namespace vramtrace;
  Program program;
  program.app.set_version_flag("--version", "vramtrace " VRAMTRACE_VERSION);
  program.app.require_subcommand(0, 1);
  program.app.footer(
      "Examples:\n"
      "  vramtrace run -- python train.py\n"
      "  vramtrace report --help");
  add_run(program);
  add_report(program);
  add_top(program);
  add_keepers(program);
  add_export(program);
  add_check(program);
  add_diff(program);
  add_fit(program);
  add_simulate(program);
  add_doctor(program);
  try {
    program.parse(count, words);
    if (!program.app.get_subcommands().empty()) return program.status;
    std::fputs(program.app.help().c_str(), stderr);
    return kUnusableInput;
  } catch (const CLI::Success& request) {
    return program.app.exit(request);
  } catch (const CLI::ParseError& error) {
    return complain(std::string(error.what()) + ". See --help.", kUnusableInput);
  } catch (const LaunchError& error) {
    return complain(error.what(), error.status());
  } catch (const std::exception& error) {
    return complain(error.what(), kUnusableInput);
  }
}
