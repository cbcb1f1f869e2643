// NVIDIA's driver headers, with every released ABI visible and no name redirected to a newer one.
#pragma once

#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>

// What came after the headers that the build uses. A test compiles this with the newest ones too,
// where a difference is an error.
#if CUDA_VERSION < 13030
using CUgraphRecaptureCallback = CUresult (*)();
#endif
// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
using PFN_cuMulticastBindMem_v13010 = CUresult (*)(CUmemGenericAllocationHandle, CUdevice, size_t,
                                                   CUmemGenericAllocationHandle, size_t, size_t,
                                                   unsigned long long);
using PFN_cuMulticastBindAddr_v13010 = CUresult (*)(CUmemGenericAllocationHandle, CUdevice, size_t,
                                                    CUdeviceptr, size_t, unsigned long long);
using PFN_cuMemcpyWithAttributesAsync_v13020 = CUresult (*)(CUdeviceptr, CUdeviceptr, size_t,
                                                            CUmemcpyAttributes*, CUstream);
using PFN_cuMemcpyWithAttributesAsync_v13020_ptsz = PFN_cuMemcpyWithAttributesAsync_v13020;
using PFN_cuMemcpy3DWithAttributesAsync_v13020 = CUresult (*)(CUDA_MEMCPY3D_BATCH_OP*,
                                                              unsigned long long, CUstream);
using PFN_cuMemcpy3DWithAttributesAsync_v13020_ptsz = PFN_cuMemcpy3DWithAttributesAsync_v13020;
using PFN_cuStreamBeginRecaptureToGraph_v13030 = CUresult (*)(CUstream, CUstreamCaptureMode,
                                                              CUgraph, CUgraphRecaptureCallback,
                                                              void*);
using PFN_cuStreamBeginRecaptureToGraph_v13030_ptsz = PFN_cuStreamBeginRecaptureToGraph_v13030;
using PFN_cuGraphAddNode_v13040 = PFN_cuGraphAddNode_v12030;
// NOLINTEND(readability-identifier-naming)
