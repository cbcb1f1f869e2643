#include "tests/support/command.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace vramtrace::test {

namespace fs = std::filesystem;

namespace {

void redirect(int descriptor, const std::string& path, int flags) {
  const int opened = open(path.c_str(), flags, 0600);
  dup2(opened, descriptor);
  close(opened);
}

// scripts/test-gpu runs tests far from where they were built.
const char* variable_or(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

}  // namespace

Scratch::Scratch() {
  std::string pattern = fs::temp_directory_path() / "vramtrace-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = fs::canonical(pattern);
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

Result Scratch::run(const Arguments& command, const Environment& environment) const {
  const Scratch streams;
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);

  const pid_t child = fork();
  if (child == 0) {
    redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
    redirect(STDOUT_FILENO, streams / "out", O_WRONLY | O_CREAT | O_APPEND);
    redirect(STDERR_FILENO, streams / "err", O_WRONLY | O_CREAT | O_APPEND);
    setenv("PYTHONDONTWRITEBYTECODE", "1", 1);
    setenv("PYTHONPATH", source_path("tests/samples/witness").c_str(), 1);
    for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
    if (chdir(path_.c_str()) == 0) execvp(argv[0], argv.data());
    perror(argv[0]);
    _exit(127);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) {
    throw std::runtime_error("cannot run " + command[0]);
  }
  return {WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
          read_file(streams / "out"), read_file(streams / "err")};
}

std::string Scratch::write(const std::string& name, const std::string& text) const {
  const fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << text;
  return file;
}

std::string read_file(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

std::string source_path(const std::string& relative) {
  return fs::path(variable_or("VRAMTRACE_TEST_SOURCE", SOURCE_DIR)) / relative;
}
std::string build_path(const std::string& relative) {
  return fs::path(variable_or("VRAMTRACE_TEST_BUILD", BUILD_DIR)) / relative;
}
std::string cache_path(const std::string& relative) { return fs::path(CACHE_DIR) / relative; }

std::string torch_python() {
  const std::string python = variable_or("VRAMTRACE_TORCH_PYTHON", TORCH_PYTHON);
  if (!fs::exists(python)) {
    throw std::runtime_error("PyTorch is missing (no " + python + "): scripts/test installs it");
  }
  return python;
}

bool built_with_conda() { return variable_or("VRAMTRACE_PACKAGES", "") == std::string("conda"); }

Arguments operator+(Arguments left, const Arguments& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

}  // namespace vramtrace::test
