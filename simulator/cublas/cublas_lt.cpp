// The stand-in cuBLASLt. Descriptors only keep their attributes, and the one algorithm needs no
// workspace.

#include <map>
#include <string>

#include "simulator/common/library.h"
#include "simulator/cublas/status.h"

namespace vramtrace::simulator {
namespace {

// cublasLtMatmulHeuristicResult_t
struct Heuristic {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

// From cublasLtMatrixLayoutAttribute_t and cublasLtMatmulDescAttributes_t.
enum LayoutAttribute { kType = 0, kRows = 2, kColumns = 3, kLeadingDimension = 4, kBatch = 5 };
enum ProductAttribute { kComputeType = 0, kScaleType = 1, kEpilogue = 7 };

using Attributes = std::map<int, std::string>;

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

int create(Attributes** out, Attributes attributes) {
  if (!out) return kInvalidValue;
  *out = new Attributes(std::move(attributes));
  return kSuccess;
}

int set_attribute(Attributes* attributes, int name, const char* value, size_t size) {
  if (!attributes || !value) return kInvalidValue;
  (*attributes)[name].assign(value, size);
  return kSuccess;
}

// One that was never set is zero.
int get_attribute(const Attributes* attributes, int name, char* out, size_t room, size_t* size) {
  if (!attributes || (room > 0 ? !out : !size)) return kInvalidValue;
  const auto found = attributes->find(name);
  const std::string value = found != attributes->end() ? found->second : std::string(room, '\0');
  put(size, value.size());
  if (room == 0) return kSuccess;
  if (room < value.size()) return kInvalidValue;
  value.copy(out, room);
  return kSuccess;
}

}  // namespace

extern "C" {

int cublasLtCreate(void** out) {
  static char handle;
  if (!out) return kInvalidValue;
  *out = &handle;
  return bind_context() ? kNotInitialised : kSuccess;
}

int cublasLtMatmulDescCreate(Attributes** out, int compute_type, int scale_type) {
  return create(out, {{kComputeType, bytes_of(compute_type)},
                      {kScaleType, bytes_of(scale_type)},
                      {kEpilogue, bytes_of(1)}});
}
int cublasLtMatmulPreferenceCreate(Attributes** out) { return create(out, {}); }
int cublasLtMatrixLayoutCreate(Attributes** out, int type, uint64_t rows, uint64_t columns,
                               int64_t leading_dimension) {
  return create(out, {{kType, bytes_of(type)},
                      {kRows, bytes_of(rows)},
                      {kColumns, bytes_of(columns)},
                      {kLeadingDimension, bytes_of(leading_dimension)},
                      {kBatch, bytes_of(1)}});
}

#define DESCRIPTOR(kind)                                                                         \
  int cublasLt##kind##Destroy(Attributes* self) { return delete self, kSuccess; }                \
  int cublasLt##kind##SetAttribute(Attributes* self, int name, const char* value, size_t size) { \
    return set_attribute(self, name, value, size);                                               \
  }                                                                                              \
  int cublasLt##kind##GetAttribute(Attributes* self, int name, char* out, size_t room,           \
                                   size_t* size) {                                               \
    return get_attribute(self, name, out, room, size);                                           \
  }
DESCRIPTOR(MatmulDesc)
DESCRIPTOR(MatmulPreference)
DESCRIPTOR(MatrixLayout)

size_t cublasLtGetVersion() { return kBlasVersion.number(10000); }
int cublasLtGetProperty(unsigned part, int* value) {
  return kBlasVersion.property(part, value) ? kSuccess : kInvalidValue;
}

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int wanted,
                                   Heuristic* results, int* count) {
  if (wanted < 1 || !results || !count) return kInvalidValue;
  results[0] = {};
  *count = 1;
  return kSuccess;
}

int cublasLtMatmul(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
                   void*, void*, void*, size_t, CUstream stream) {
  return launch_status(launch_library_kernel(stream));
}

}  // extern "C"
}  // namespace vramtrace::simulator
