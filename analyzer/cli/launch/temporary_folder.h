// A private folder under TMPDIR that goes away with the object.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

namespace vramtrace {

class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::string& name) {
    const char* parent = std::getenv("TMPDIR");
    path_ = std::filesystem::absolute(parent != nullptr && *parent != '\0' ? parent : "/tmp") /
            (name + "-XXXXXX");
    if (mkdtemp(path_.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(),
                              "cannot create " + path_ + ", under TMPDIR");
    }
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace vramtrace
