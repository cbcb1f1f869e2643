"""Calls torch.fft and torch.linalg on a GPU, and prints where a result is unlike the CPU's.

Kernels compute nothing on the simulator, so shapes and types are all that can be compared.
"""

import json

import torch
from torch import fft, linalg

TRANSFORMS = {
    "fft": fft.fft,
    "ifft2": fft.ifft2,
    "fftn": fft.fftn,
    "irfft": fft.irfft,
    "hfft": fft.hfft,
    "rfft": lambda a: fft.rfft(a.real),
    "rfft of a prime length": lambda a: fft.rfft(a.real, n=131),
    "rfft2 and back": lambda a: fft.irfft2(fft.rfft2(a.real)),
    "stft": lambda a: torch.stft(
        a.flatten(-2), 16, window=torch.hann_window(16, device=a.device), return_complex=True
    ),
}
ALGEBRA = {
    "inv": linalg.inv,
    "solve": lambda a: linalg.solve(a, a[..., :2]),
    "solve_triangular": lambda a: linalg.solve_triangular(a, a, upper=True),
    "cholesky": linalg.cholesky,
    "cholesky_solve": lambda a: torch.cholesky_solve(a[..., :2], a),
    "cholesky_inverse": torch.cholesky_inverse,
    "qr": lambda a: linalg.qr(a[..., :5]),
    "svd": lambda a: linalg.svd(a[..., :5], full_matrices=False),
    "svdvals": linalg.svdvals,
    "eigh": linalg.eigh,
    "eigvalsh": linalg.eigvalsh,
    "eig": linalg.eig,
    "eigvals": linalg.eigvals,
    "det": linalg.det,
    "slogdet": linalg.slogdet,
    "lstsq": lambda a: linalg.lstsq(a[..., :5], a[..., :2], driver="gels").solution,
    "pinv": lambda a: linalg.pinv(a[..., :5]),
    "matrix_norm": lambda a: linalg.matrix_norm(a, 2),
    "matrix_rank": linalg.matrix_rank,
    "lu": linalg.lu,
    "lu_solve": lambda a: linalg.lu_solve(*linalg.lu_factor(a), a[..., :2]),
    "orthogonal_": lambda a: torch.nn.init.orthogonal_(torch.empty_like(a.real)),
}


def describe(function, matrix, device):
    matrix = matrix.to(device, copy=True).requires_grad_()
    results = function(matrix)
    results = results if isinstance(results, tuple) else (results,)
    losses = [result.abs().sum() for result in results if result.requires_grad]
    if losses:
        sum(losses).backward()
        results += (matrix.grad,)
    assert all(result.device.type == device for result in results)
    return [(result.shape, result.dtype) for result in results]


def main():
    torch.manual_seed(0)
    calls, problems = 0, []
    # PyTorch chooses among its libraries by the size of the batch and of the matrix.
    for shape in ((8, 8), (3, 8, 8), (20, 40, 40), (130, 130)):
        for dtype in (torch.float32, torch.complex128):
            noise = torch.randn(shape, dtype=dtype)
            matrix = noise @ noise.mH + torch.eye(shape[-1])
            for name, function in (TRANSFORMS | ALGEBRA).items():
                expected = describe(function, matrix, "cpu")
                try:
                    found = describe(function, matrix, "cuda")
                except RuntimeError as error:
                    found = error
                calls += 1
                if found != expected:
                    problems.append(f"{name} of {shape} {dtype}: {found}")
    print(json.dumps({"calls": calls, "problems": problems}, indent=1))


main()
