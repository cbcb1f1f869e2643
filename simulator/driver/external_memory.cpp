// Memory that another API or process made, which stays charged to its maker. The only such objects
// on a simulated machine are the descriptors from cuMemExportToShareableHandle.

#include <unistd.h>

#include "simulator/driver/arrays.h"
#include "simulator/driver/memory.h"

namespace vramtrace::simulator {
namespace {

struct External {
  Context* context;
  int descriptor;
  uint64_t bytes;

  void require_inside(uint64_t offset, uint64_t length) const {
    require(length > 0 && offset <= bytes && length <= bytes - offset);
  }
};
using Externals = Handles<External, CUexternalMemory>;

}  // namespace

void release_external_memory(Context& context) {
  Externals::remove_if([&](const External& external) {
    if (external.context == &context) close(external.descriptor);
    return external.context == &context;
  });
}

extern "C" {

// The descriptor becomes the driver's.
CUresult cuImportExternalMemory(CUexternalMemory* out,
                                const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* object) {
  return api([&] {
    require(out && object);
    if (object->type != CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD) {
      not_modelled("This type of external memory");
    }
    require(object->size <= read_description(object->handle.fd).bytes);
    *out = Externals::add({&current_context(), object->handle.fd, object->size});
  });
}

CUresult cuExternalMemoryGetMappedBuffer(CUdeviceptr* out, CUexternalMemory handle,
                                         const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* buffer) {
  return api([&] {
    const External& external = Externals::get(handle);
    require(out && buffer && buffer->flags == 0);
    external.require_inside(buffer->offset, buffer->size);
    Context& context = *external.context;
    *out = take_addresses(buffer->size);
    add_block({*out, buffer->size, Kind::kPlain, context.device, &context}).imported = true;
  });
}

CUresult cuExternalMemoryGetMappedMipmappedArray(
    CUmipmappedArray* out, CUexternalMemory handle,
    const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC* levels) {
  return api([&] {
    const External& external = Externals::get(handle);
    require(out && levels);
    const Array array(*external.context, levels->arrayDesc, levels->numLevels);
    external.require_inside(levels->offset, array.layer_bytes() * array.layers());
    *out = static_cast<CUmipmappedArray>(Arrays::add(array));
  });
}

CUresult cuDestroyExternalMemory(CUexternalMemory handle) {
  return api([&] {
    close(Externals::get(handle).descriptor);
    Externals::remove(handle);
    collect_shared_memory();
  });
}

}  // extern "C"
}  // namespace vramtrace::simulator
