#include "proto/settings.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "proto/format.h"

namespace vramtrace::settings {

namespace {

constexpr size_t kMaxRunIdBytes = 128;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Only of a launcher that starts many tasks at once. The commands of a batch script, or of an
// interactive shell, have one job id too, and are different runs.
std::string scheduler_run_id() {
  // Under Slurm, mpirun's ranks on its own host are in another step than the rest.
  for (const char* name : {"OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE"}) {
    if (std::string id = variable(name); !id.empty()) return id;
  }
  const std::string tasks = variable("SLURM_STEP_NUM_TASKS");
  if (!tasks.empty() && tasks != "1" && variable("SLURM_PTY_PORT").empty()) {
    return variable("SLURM_JOB_ID") + "." + variable("SLURM_STEP_ID");
  }
  if (std::string id = variable("TORCHELASTIC_RUN_ID"); !id.empty() && id != "none") return id;
  // The launchers of MPICH and its relatives give no id of their own.
  if (variable("PMI_RANK").empty()) return "";
  for (const char* name : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"}) {
    if (std::string id = variable(name); !id.empty()) return id;
  }
  return "";
}

// A job that Slurm has requeued starts again with the same job id, and counts its steps anew.
std::string attempt_run_id() {
  const std::string id = scheduler_run_id();
  const std::string restarts = variable("SLURM_RESTART_COUNT");
  return id.empty() || restarts.empty() || restarts == "0" ? id : id + "-restart" + restarts;
}

std::string random_suffix() {
  auto number = static_cast<uint32_t>(getpid());
  [[maybe_unused]] const auto filled = getrandom(&number, sizeof number, GRND_NONBLOCK);
  std::array<char, 8> text{};
  std::snprintf(text.data(), text.size(), "%06x", number & 0xFFFFFF);
  return text.data();
}

// Not gmtime or localtime: both read the time zone, which would fix it for the job too.
std::string new_run_id() {
  using namespace std::chrono;
  const auto now = floor<seconds>(system_clock::now());
  const year_month_day date(floor<days>(now));
  const hh_mm_ss time(now - floor<days>(now));
  std::array<char, 96> text{};
  std::snprintf(text.data(), text.size(), "%04d%02u%02u-%02ld%02ld%02ld-",
                static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                static_cast<unsigned>(date.day()), time.hours().count(), time.minutes().count(),
                time.seconds().count());
  return text.data() + random_suffix();
}

[[noreturn]] void fail(const char* action, const std::string& path) {
  throw std::runtime_error(std::string("cannot ") + action + " " + path + ": " +
                           std::strerror(errno));
}

void make_directories(const std::string& path) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos && slash + 1 < path.size();
       slash = path.find('/', slash + 1)) {
    mkdir(path.substr(0, slash).c_str(), 0777);  // The last mkdir reports any failure.
  }
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) fail("create", path);
}

// Empty while the file's creator has not written to it.
std::string read_run_id(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail("read", path);
  std::array<char, kMaxRunIdBytes + 2> text{};
  const ssize_t size = read(file, text.data(), text.size() - 1);
  close(file);
  return size > 0 ? std::string(text.data(), std::strcspn(text.data(), "\r\n")) : "";
}

}  // namespace

std::string shared_run_id() {
  std::string id = variable(kRunId);
  if (id.empty()) id = attempt_run_id();
  id.resize(std::min(id.size(), kMaxRunIdBytes));
  for (char& character : id) {
    if (character == '/' || static_cast<unsigned char>(character) <= ' ') character = '_';
  }
  return id;
}

std::string choose_run_id() {
  const std::string id = shared_run_id();
  return id.empty() ? new_run_id() : id;
}

std::string claim_trace_directory(const std::string& directory, const std::string& run_id) {
  make_directories(directory);
  const std::string path = directory + "/" + std::string(format::kRunIdFile);
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file >= 0) {
    const std::string line = run_id + "\n";
    const bool written = write(file, line.data(), line.size()) == static_cast<ssize_t>(line.size());
    const int error = errno;
    close(file);
    if (written) return run_id;
    unlink(path.c_str());
    errno = error;
    fail("write", path);
  }
  if (errno != EEXIST) fail("write to", directory);
  for (int tries = 0; tries < 100; ++tries) {
    if (std::string id = read_run_id(path); !id.empty()) return id;
    usleep(20'000);
  }
  throw std::runtime_error(path + " is empty");
}

}  // namespace vramtrace::settings
