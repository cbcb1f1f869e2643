"""Makes handles of PyTorch's own cuBLAS and cuDNN, and says how much of the GPU they took."""

from ctypes import byref, c_void_p

import torch
from bindings import Library, answer, result

COUNT = 8


def taken_since(free):
    torch.cuda.synchronize()
    return free - torch.cuda.mem_get_info()[0]


torch.ones(1, device="cuda")
cublas = Library(f"libcublas.so.{torch.version.cuda.split('.')[0]}")
cudnn_version = torch.backends.cudnn.version()
cudnn = Library(f"libcudnn.so.{cudnn_version // (10000 if cudnn_version >= 90000 else 1000)}")
# A library's first handle also loads its modules.
result(c_void_p, cublas.cublasCreate_v2)
result(c_void_p, cudnn.cudnnCreate)

free = torch.cuda.mem_get_info()[0]
for _ in range(COUNT):
    assert cublas.raw.cublasCreate_v2(byref(c_void_p())) == 0  # cuBLAS
answer(library="cuBLAS", handles=COUNT, taken=taken_since(free))

free = torch.cuda.mem_get_info()[0]
for _ in range(COUNT):
    assert cudnn.raw.cudnnCreate(byref(c_void_p())) == 0  # cuDNN
answer(library="cuDNN", handles=COUNT, taken=taken_since(free))
