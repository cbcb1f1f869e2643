// The code of a whole job: turns its processes' frames into sites. Any thread may call.
#pragma once

#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "analyzer/blame/own_packages.h"
#include "analyzer/frameworks/pytorch.h"
#include "analyzer/symbols/catalog.h"
#include "analyzer/symbols/site.h"
#include "analyzer/trace/records.h"

namespace vramtrace {

// What decides, beside a file's name, whose code it is in one process.
struct Installation {
  PyTorch pytorch;
  Packages own_packages;
};

class Code {
 public:
  // With any `user_globs`, the user's code is exactly what they match.
  Code(std::vector<std::string> user_globs, bool is_redacted)
      : user_globs_(std::move(user_globs)), is_redacted_(is_redacted) {}

  // Reports then show neither source lines nor commands.
  bool is_redacted() const { return is_redacted_; }

  // Innermost first: a native frame may hold inlined calls, and a compiled one its source's.
  Sites sites_of(const trace::Records& records, const Installation& installation,
                 const trace::Frame& frame);

  // `file` is as the job's interpreter names it.
  const Site* python_site(const trace::Records& records, const Installation& installation,
                          std::string file, uint32_t line, std::string function = {});

  // Another line of the file of `neighbour`.
  const Site* site_near(const Site& neighbour, uint32_t line);

  symbols::Catalog& catalog() { return catalog_; }

 private:
  Sites native_sites(const trace::Records& records, const trace::Frame& frame);
  bool matches_glob(const std::string& path) const;
  const Site* intern(Site site);

  std::vector<std::string> user_globs_;
  bool is_redacted_;
  symbols::Catalog catalog_;
  std::mutex mutex_;
  std::set<Site> sites_;
};

}  // namespace vramtrace
