#include "analyzer/blame/code.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/base/strings.h"
#include "analyzer/frameworks/ownership.h"

namespace vramtrace {

namespace {

// multiprocessing starts its workers with -c too.
bool runs_command_line(const Identity& identity) {
  const auto flag = std::ranges::find(identity.command, "-c");
  return identity.command.end() - flag >= 2 && !contains(flag[1], "from multiprocessing.");
}

}  // namespace

Sites Code::sites_of(const trace::Records& records, const Installation& installation,
                     const trace::Frame& frame) {
  if (!frame.is_python()) return native_sites(records, frame);
  const auto site_of = [&](const trace::Frame& python) {
    return python_site(records, installation, records.strings[python.file], python.line,
                       records.strings[python.function]);
  };
  // Every stack that passes through the line repeats these.
  constexpr size_t kMostSourceFrames = 32;
  Sites sites;
  const auto compiled = records.compiled_lines.find({records.strings[frame.file], frame.line});
  uint32_t at =
      compiled != records.compiled_lines.end() ? records.stacks[compiled->second].python : 0;
  for (; records.frames[at].is_python() && sites.size() < kMostSourceFrames;
       at = records.frames[at].caller) {
    sites.push_back(site_of(records.frames[at]));
  }
  sites.push_back(site_of(frame));
  return sites;
}

const Site* Code::site_near(const Site& neighbour, uint32_t line) {
  return intern({.file = neighbour.file,
                 .line = line,
                 .owner = neighbour.origin,
                 .is_python = neighbour.is_python,
                 .source = catalog_.source_line(neighbour.file, line)});
}

const Site* Code::python_site(const trace::Records& records, const Installation& installation,
                              std::string file, uint32_t line, std::string function) {
  Site site{
      .file = std::move(file), .line = line, .function = std::move(function), .is_python = true};
  const bool is_pytorch = installation.pytorch.has_file(site.file);
  // "<ipython-input-3-f00d>"
  if (site.file.starts_with("<ipython-input-"))
    site.cell_hash = site.file.substr(site.file.rfind('-'));
  site.is_in_cell = !site.cell_hash.empty() || records.cells.contains(site.file);
  if (const auto found = records.cells.find(site.file); found != records.cells.end()) {
    const trace::Cell& cell = found->second;
    if (cell.number != 0) site.file = fmt::format("Cell In[{}]", cell.number);
    if (cell.lines.contains(site.line)) site.source = cell.lines.at(site.line);
  } else if (!site.file.starts_with('<')) {
    const auto first_run = records.first_runs.find(site.file);
    site.file = records.path_of(site.file);
    symbols::Reading reading{
        .start_ns = records.identity->exec_unix_ns,
        .may_be_edited = !is_pytorch && owner_of_python(site.file, {}, false) == Owner::kUser};
    // Inductor writes a file again for each process that compiles it, with the same text.
    if (first_run != records.first_runs.end() && !is_inductors_file(site.file))
      reading.done_ns = first_run->second;
    site.source = catalog_.line_that_ran(site.file, site.line, reading);
  }
  site.owner = is_pytorch
                   ? Owner::kPyTorch
                   : owner_of_python(site.file, site.source, runs_command_line(*records.identity));
  if (site.owner == Owner::kPackage && installation.own_packages.contains(package_of(site.file)))
    site.owner = Owner::kUser;
  return intern(std::move(site));
}

Sites Code::native_sites(const trace::Records& records, const trace::Frame& frame) {
  const trace::Module& module = records.modules[frame.module];
  const uint64_t address = frame.address;
  const Owner of_library = owner_of_library(module.path);
  const bool with_lines = of_library == Owner::kUser || matches_glob(module.path);
  Sites sites;
  for (symbols::Function& function : catalog_.functions_at(module, address, with_lines)) {
    Site site{.file = function.line != 0 ? function.file : module.path,
              .line = function.line,
              .function = std::move(function.name),
              .owner = of_library,
              .library = module.path};
    if (of_library == Owner::kUser) site.owner = owner_of_native(function.file, site.function);
    if (site.function.empty()) site.function = fmt::format("0x{:x}", address);
    if (site.line != 0)
      site.source = catalog_.line_that_ran(site.file, site.line,
                                           {.start_ns = records.identity->exec_unix_ns,
                                            .may_be_edited = site.owner == Owner::kUser});
    sites.push_back(intern(std::move(site)));
  }
  return sites;
}

bool Code::matches_glob(const std::string& path) const {
  return std::ranges::any_of(user_globs_, [&](auto& glob) { return path_matches(glob, path); });
}

const Site* Code::intern(Site site) {
  site.origin = site.owner;
  site.is_redacted = is_redacted_;
  if (matches_glob(site.file)) {
    site.owner = Owner::kUser;
  } else if (!user_globs_.empty() && site.owner == Owner::kUser) {
    site.owner = Owner::kPackage;
  }
  const std::lock_guard lock(mutex_);
  return &*sites_.insert(std::move(site)).first;
}

}  // namespace vramtrace
