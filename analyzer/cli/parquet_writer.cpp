#include "analyzer/cli/parquet_writer.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <stdexcept>
#include <utility>

#include "analyzer/cli/launch/launch.h"

namespace vramtrace {

namespace {

// With no `input`, it is silenced. Returns 0 when it cannot be started.
pid_t start_writer(std::string python, std::string folder, int input) {
  std::string script = installed_file("vramtrace/python/vramtrace/_parquet.py");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (input >= 0) {
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  } else {
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  }
  const std::array<char*, 4> words = {python.data(), script.data(),
                                      input >= 0 ? folder.data() : nullptr};
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return error == 0 ? child : 0;
}

bool succeeds(pid_t child) {
  int status = -1;
  return child != 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

std::string ParquetWriter::find_python() {
  const std::string own = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "python3";
  for (const char* python : {own.c_str(), "python3", "python"}) {
    if (succeeds(start_writer(python, "", -1))) return python;
  }
  throw std::runtime_error(
      "--format parquet needs pyarrow, and no python3 beside vramtrace or on the PATH has it: pip "
      "install pyarrow");
}

ParquetWriter::ParquetWriter(const std::string& python, std::string folder)
    : folder_(std::move(folder)) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe");
  child_ = start_writer(python, folder_, ends[0]);
  close(ends[0]);
  pipe_ = ends[1];
  std::signal(SIGPIPE, SIG_IGN);
}

ParquetWriter::~ParquetWriter() {
  if (pipe_ < 0) return;
  close(pipe_);
  succeeds(child_);
}

void ParquetWriter::finish() {
  close(std::exchange(pipe_, -1));
  if (!succeeds(child_))
    throw std::runtime_error(fmt::format("cannot write the tables in {}", folder_));
}

}  // namespace vramtrace
