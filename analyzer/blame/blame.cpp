#include "analyzer/blame/blame.h"

#include <algorithm>
#include <functional>
#include <span>

#include "analyzer/base/strings.h"
#include "analyzer/frameworks/calls.h"
#include "analyzer/frameworks/clients.h"
#include "analyzer/frameworks/ownership.h"

namespace vramtrace {

namespace {

using Basis = Blame::Basis;
using SiteSpan = std::span<const Site* const>;

constexpr int kMaxBorrowings = 16;

bool is_module_call(const Site* site) { return is_call(*site, Call::kModel); }

bool is_import_machinery(const Site* site) {
  return site->file.starts_with("<frozen importlib") || contains(site->file, "/importlib/");
}

// nvcc puts a function with the kernel's name, at the kernel's line, between a launch and its stub.
bool is_kernel_wrapper(const Site& site, const Site& callee) {
  if (!contains(callee.function, "__device_stub_")) return false;
  std::string_view name = site.function;
  name = name.substr(0, name.find('<'));
  name.remove_prefix(name.find_last_of(": ") + 1);
  const bool is_template = contains(callee.function, "__wrapper__device_stub_");
  return contains(callee.function,
                  (is_template ? "_stub_" : std::to_string(name.size())) + std::string(name));
}

// A statically linked runtime is part of the user's binary, and ends at its outermost public call.
SiteSpan::iterator past_runtime(SiteSpan sites) {
  const auto outermost = std::find_if(sites.rbegin(), sites.rend(), [](const Site* site) {
    return site->owner == Owner::kCuda && !site->is_python && is_runtime_call(site->function);
  });
  return outermost.base();
}

// Prefers a line of source. Failing that, a function of a binary that was built without -g.
const Site* user_site(SiteSpan sites, Owner Site::* owner = &Site::owner,
                      Owner last = Owner::kUser) {
  const Site* without_line = nullptr;
  for (auto at = past_runtime(sites); at != sites.end(); ++at) {
    const Site& site = **at;
    if (site.*owner > last) continue;
    if (at != sites.begin() && is_kernel_wrapper(site, *at[-1])) continue;
    if (site.line != 0) return &site;
    if (without_line == nullptr) without_line = &site;
  }
  return without_line;
}

const Site* library_site(SiteSpan sites) {
  for (const Owner owner : {Owner::kPackage, Owner::kPyTorch, Owner::kCuda, Owner::kSystem}) {
    for (const bool is_python : {true, false}) {
      const auto found = std::ranges::find_if(sites, [&](const Site* site) {
        return site->owner == owner && site->is_python == is_python;
      });
      if (found != sites.end()) return *found;
    }
  }
  return nullptr;
}

// `inner` are the frames under the blamed one. A trainer's entry point says nothing, so of another
// package take the innermost line that does something; of PyTorch, the function that the user
// called.
const Site* via_site(SiteSpan inner) {
  const Site* wrapper = nullptr;
  for (const Site* site : inner) {
    if (!site->is_python || site->owner != Owner::kPackage) continue;
    if (!is_wrapper(*site)) return site;
    if (wrapper == nullptr) wrapper = site;
  }
  if (wrapper != nullptr) return wrapper;
  const auto called = std::find_if(inner.rbegin(), inner.rend(), [](const Site* site) {
    if (!site->is_python) return site->line != 0 && site->owner == Owner::kPackage;
    return site->owner == Owner::kPyTorch && !is_module_call(site) && !is_decorator(*site) &&
           !is_inductors_file(site->file);
  });
  return called != inner.rend() ? *called : nullptr;
}

// "cudaMalloc" from the header's "cudaMalloc<float>" or the library's "cudaMemcpy_ptds".
std::string plain_api(std::string_view name) {
  return std::string(name.substr(0, name.find_first_of("_<")));
}

std::string api_of(const std::string& recorded, SiteSpan sites) {
  if (recorded == kJobPoolApi) return recorded;
  if (recorded.empty() || is_runtime_call(recorded)) return plain_api(recorded);
  const auto end = past_runtime(sites);
  return plain_api(end != sites.begin() ? end[-1]->function : recorded);
}

// cuSOLVER calls cuBLAS, so of NVIDIA's libraries the outermost is the one that the job chose.
std::string library_of(SiteSpan sites) {
  std::string_view product;
  for (const Site* site : sites) {
    if (const auto name = nvidia_product(site->library); !name.empty()) product = name;
    // Some builds of PyTorch link NCCL statically.
    if (site->owner == Owner::kPyTorch && site->function.starts_with("nccl")) product = "NCCL";
  }
  if (!product.empty()) return std::string(product);
  for (const Site* site : sites) {
    if (site->is_python || site->owner == Owner::kUser) break;
    if (site->owner == Owner::kPyTorch) return "PyTorch";
    if (is_jax_library(site->library)) return "JAX";
    // cuda-python only passes the caller's own call on.
    if (contains(site->library, "/cuda/bindings/")) continue;
    if (site->owner == Owner::kPackage) return std::string(file_name(site->library));
  }
  return {};
}

// A Python line says more than a frame of the extension under it.
const Site* line_of_the_job(SiteSpan sites) {
  const auto python = std::ranges::find_if(
      sites, [](const Site* site) { return site->is_python && site->is_of_the_job(); });
  return python != sites.end() ? *python : user_site(sites, &Site::origin, Owner::kPackage);
}

// The function that reports a block of the job's pool is the allocator, and serves every caller.
SiteSpan past_pool(SiteSpan sites) {
  const auto pool = std::ranges::find_if(sites, &Site::is_of_the_job);
  const bool has_caller =
      pool != sites.end() && std::any_of(pool + 1, sites.end(), std::mem_fn(&Site::is_of_the_job));
  return has_caller ? SiteSpan(pool + 1, sites.end()) : sites;
}

void add_model_call(SiteSpan sites, Blame& blame) {
  const auto outermost = std::find_if(sites.rbegin(), sites.rend(), is_module_call);
  if (outermost == sites.rend()) return;
  const SiteSpan callers(outermost.base(), sites.end());
  const Site* user = user_site(callers);
  blame.model_call = user != nullptr ? user : library_site(callers);
  blame.model_caller = line_of_the_job(callers);
}

}  // namespace

const Blame& Stacks::blame(uint32_t stack) const {
  const auto known = blames_.find(stack);
  return known != blames_.end() ? known->second : blames_[stack] = judge(stack);
}

Blame Stacks::judge(uint32_t id) const {
  const trace::Stack& stack = records_->stacks[id];
  const Sites own = own_sites(stack);
  const SiteSpan callers = records_->strings[stack.api] == kJobPoolApi ? past_pool(own) : own;
  Blame blame{
      .stack = id,
      .basis = Basis::kOwnLine,
      .site = user_site(callers),
      .api = api_of(records_->strings[stack.api], own),
      .library = library_of(own),
      .purpose = purpose_of(own, stack.backward != 0 || stack.autograd_node != 0, pytorch()),
      .lines = {line_of_the_job(callers), user_site(callers, &Site::origin)}};
  add_model_call(own, blame);
  if (const uint32_t lender = stack.backward != 0 ? stack.backward : stack.thread_origin;
      blame.lines.first == nullptr) {
    const Sites lent = own_sites(records_->stacks[lender]);
    blame.lines = {line_of_the_job(lent), user_site(lent, &Site::origin)};
  }
  if (blame.site == nullptr) blame.site = borrow(stack, blame.basis);
  if (blame.site == nullptr) {
    blame.site = library_site(own);
    if (blame.site == nullptr) blame.site = library_site(sites(stack.backward));
    blame.basis = blame.site != nullptr ? Basis::kLibraryLine : Basis::kNone;
  }
  blame.via = via_site({own.begin(), std::ranges::find(own, blame.site)});
  // A trainer called backward().
  if (const Site* line = blame.lines.first; blame.via == nullptr && line != nullptr &&
                                            blame.basis == Basis::kBackward &&
                                            line->owner == Owner::kPackage) {
    blame.via = line;
  }
  return blame;
}

// Autograd's threads outlive the call that happened to start them, so that call is never blamed.
const Site* Stacks::borrow(const trace::Stack& stack, Basis& basis) const {
  const bool is_connecting =
      is_nccl_call(records_->strings[records_->stacks[stack.thread_origin].api]);
  basis = stack.backward != 0 ? Basis::kBackward
          : is_connecting     ? Basis::kCollective
                              : Basis::kThreadStart;
  const trace::Stack* lender = &stack;
  for (int step = 0; step < kMaxBorrowings; ++step) {
    const uint32_t next = lender->backward != 0 ? lender->backward : lender->thread_origin;
    if (next == 0) break;
    lender = &records_->stacks[next];
    if (const Site* site = user_site(own_sites(*lender))) return site;
  }
  return nullptr;
}

Sites Stacks::sites(uint32_t stack) const {
  Sites all;
  for (int step = 0; step <= kMaxBorrowings && stack != 0; ++step) {
    const trace::Stack& lender = records_->stacks[stack];
    const Sites own = own_sites(lender);
    all.insert(all.end(), own.begin(), own.end());
    if (user_site(own) != nullptr) break;
    stack = lender.backward != 0 ? lender.backward : lender.thread_origin;
  }
  return all;
}

Sites Stacks::imports(uint32_t stack) const {
  const Sites python = path(records_->stacks[stack].python);
  Sites statements;
  for (size_t at = 1; at < python.size(); ++at) {
    if (is_import_machinery(python[at - 1]) && !is_import_machinery(python[at])) {
      statements.push_back(python[at]);
    }
  }
  return statements;
}

const Site* Stacks::thread_start(uint32_t stack) const {
  return blame(records_->stacks[stack].thread_origin).site;
}

std::string Stacks::autograd_node(uint32_t stack) const {
  // "N5torch8autograd7CppNodeI...": each name follows its length. A demangler would expand the
  // template arguments, which a short string from a crafted trace can make endless.
  std::string_view rest = records_->strings[records_->stacks[stack].autograd_node];
  rest.remove_prefix(std::min(rest.find_first_not_of("*N"), rest.size()));
  std::string_view name;
  for (;;) {
    const size_t digits = rest.find_first_not_of("0123456789");
    const auto length = whole_number(rest.substr(0, digits));
    if (!length || digits == std::string_view::npos) return std::string(name);
    name = rest.substr(digits, *length);
    rest.remove_prefix(digits + name.size());
  }
}

void Stacks::resolve_all() const {
  for (const auto& [id, frame] : records_->frames) {
    if (!sites_by_frame_.contains(id)) code_->sites_of(*records_, installation_, frame);
  }
}

Sites Stacks::path(uint32_t frame) const {
  Sites sites;
  for (; records_->frames.has(frame); frame = records_->frames[frame].caller) {
    Sites& known = sites_by_frame_[frame];
    if (known.empty()) known = code_->sites_of(*records_, installation_, records_->frames[frame]);
    sites.insert(sites.end(), known.begin(), known.end());
  }
  return sites;
}

Sites Stacks::own_sites(const trace::Stack& stack) const {
  Sites sites = path(stack.native);
  const Sites python = path(stack.python);
  sites.insert(sites.end(), python.begin(), python.end());
  return sites;
}

}  // namespace vramtrace
