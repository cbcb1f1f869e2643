#include "analyzer/frameworks/clients.h"

#include "analyzer/base/strings.h"

namespace vramtrace {

namespace {

constexpr Client kJax = {
    "find what keeps these arrays, such as a list of outputs or of old parameters. Keep "
    "numpy.array(x) or float(x) instead, or drop old entries. jax.live_arrays() lists them",
    "JAX opens a context on every GPU that it can see, and by default takes 75% of a GPU's memory "
    "with its first array there.",
    R"(call jax.config.update("jax_cuda_visible_devices", "{device}") before JAX first uses a GPU, )"
    "or {hide}"};

constexpr Client kNumba = {
    "find what keeps these arrays, such as a list or a cache. Keep copy_to_host() instead, or "
    "allocate once outside the loop",
    "", "call numba.cuda.select_device({device}) before this line, in the same thread, or {hide}"};

constexpr Client kLlamaCpp = {
    "llama.cpp keeps this memory until its context or model is freed. Call llama_free for each "
    "context and llama_model_free for each model, or reuse one context after llama_memory_clear",
    "llama.cpp opens contexts on GPUs that hold none of the model, as when it asks for their free "
    "memory. Choosing a main GPU does not stop that.",
    "{hide}. In a program of your own, it may do to list only CUDA{device} in "
    "llama_model_params.devices"};

}  // namespace

bool is_jax_library(std::string_view path) {
  return contains_any(path, {"/jax_plugins/", "/jaxlib/"});
}

const Client* client_in(const Sites& sites) {
  for (const Site* site : sites) {
    if (site->origin == Owner::kPyTorch) break;
    if (site->is_python && contains(site->file, "/numba/cuda/")) return &kNumba;
    if (site->is_python && site->origin == Owner::kUser) break;
    if (is_jax_library(site->library)) return &kJax;
    // It is often built from source, and linked statically.
    if (file_name(site->library).starts_with("libllama.") ||
        is_any(site->function,
               {"llama_model_load_from_file", "llama_init_from_model", "llama_decode"})) {
      return &kLlamaCpp;
    }
  }
  return nullptr;
}

}  // namespace vramtrace
