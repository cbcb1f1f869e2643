#include "tests/samples/sample.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "tests/support/command.h"

namespace vramtrace::test {

namespace fs = std::filesystem;

namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::optional<std::string> after(const std::string& text, const std::string& prefix) {
  const size_t start = text.find(prefix);
  if (start == std::string::npos) return std::nullopt;
  return text.substr(start + prefix.size());
}

// Reads "KIND [on GPU N] [in N processes] [by N MiB a step] [(CAUSE)]".
Mark read_blame(Mark mark, const std::string& claim) {
  std::istringstream words(claim);
  mark.blame = true;
  words >> mark.kind;
  for (std::string word, noun; words >> word;) {
    int number = 0;
    if (word == "on" && words >> noun >> number) {
      mark.gpu = number;
    } else if (word == "by" && words >> number >> noun >> noun >> noun) {
      mark.mebibytes_a_step = number;
    } else if (word.starts_with('(') && word.ends_with(')')) {
      mark.cause = word.substr(1, word.size() - 2);
    } else if (word != "in" || !(words >> mark.processes >> noun)) {
      throw std::runtime_error(mark.file.string() + ": cannot read \"" + claim + '"');
    }
  }
  return mark;
}

void read_marks(const fs::path& file, std::vector<Mark>& marks) {
  const std::string opener = file.extension() == ".py" ? "  # " : "  // ";
  int number = 0;
  for (const std::string& line : split(read_file(file), '\n')) {
    Mark mark{.file = file, .line = ++number};
    const std::string comment = after(line, opener).value_or("");
    if (const auto claims = after(comment, "blame: ")) {
      for (const std::string& claim : split(*claims, ',')) marks.push_back(read_blame(mark, claim));
    } else if (const auto amount = after(comment, "holds: ")) {
      mark.kind = "holds";
      if (*amount != "the most") mark.blocks = std::stoi(*amount);
      marks.push_back(mark);
    } else if (comment == "also" || comment == "stores" || comment == "unattributed") {
      mark.kind = comment;
      marks.push_back(mark);
    } else if (const auto module = after(line, "from modules import ")) {
      read_marks(file.parent_path() / "modules" / (split(*module, ' ').at(0) + ".py"), marks);
    }
  }
}

}  // namespace

Sample read_sample(const fs::path& file) {
  Sample sample;
  bool continued = false;
  for (std::string line : split(read_file(file), '\n')) {
    if (line == R"(""")" || line.starts_with("#include")) break;  // The opening comment has ended.
    if (line.starts_with("// ")) line.erase(0, 3);
    if (const auto status = after(line, "it exits with ")) sample.status = std::stoi(*status);
    if (!line.starts_with("    ")) continue;
    if (!continued) sample.commands.emplace_back();
    continued = line.ends_with('\\');
    sample.commands.back() += continued ? line + '\n' : line;
  }
  if (sample.commands.empty()) throw std::runtime_error(file.string() + " shows no command");
  read_marks(file, sample.marks);
  for (const std::string& line : split(read_file(file), '\n')) {
    if (line.starts_with("# fix: ") || line.starts_with("// fix: "))
      sample.fixes.push_back(*after(line, "fix: "));
    if (line.starts_with("# keeper: ")) sample.keeper = *after(line, "keeper: ");
  }
  return sample;
}

std::vector<fs::path> list_samples(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.extension() == ".py" || file.extension() == ".cu") files.push_back(file);
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace vramtrace::test
