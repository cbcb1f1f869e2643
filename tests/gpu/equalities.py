"""Compares the report with figures from outside vramtrace: PyTorch's, the driver's and NVML's."""

from __future__ import annotations

from functools import partial
from typing import Any, Iterator

from machine import NOTED, PROBES, Check, Row, Runner, fact, mib, only_gpu, verdict

ASYNC_BACKEND = "backend:cudaMallocAsync"
ALLOCATORS = ("", "expandable_segments:True", ASYNC_BACKEND)
POOL_ALIGNMENT = 512


def equal(check: str, ours: int, theirs: int) -> Row:
    return verdict(check, ours == theirs, f"{ours:,} against {theirs:,} bytes")


def total_against_nvml(subject: str, answer: Any, end: Any) -> Row:
    check, nvml = f"{subject}: the total is nvidia-smi's", answer["nvml"]
    if "error" in nvml:
        return Row(check, NOTED, f"NVML cannot be asked: {nvml['error']}")
    parts = f"context {mib(end['context_bytes'])}, unattributed {mib(end['unattributed_bytes'])}"
    if nvml["own"] is not None:
        row = equal(check, end["total_bytes"], nvml["own"])
        return row._replace(detail=f"{row.detail} ({parts})")
    rise = nvml["used"] - answer["nvml_before"]["used"]
    return Row(
        check,
        NOTED,
        f"no figure for this pid; {mib(end['total_bytes'])} ({parts}); the GPU rose {mib(rise)}",
    )


def direct_memory(runner: Runner) -> Iterator[Row]:
    (answer,), report = runner.record(*fact("direct_memory"))
    end = only_gpu(report)["end"]
    yield equal("Driver: plain and pooled bytes", end["direct_bytes"], answer["direct"])
    yield total_against_nvml("Driver", answer, end)
    yield Row("NVML's pids", NOTED, f"pid {answer['pid']} sees {answer['nvml'].get('pids')}")
    if report["warnings"]:
        yield Row("The report's warnings", NOTED, "; ".join(report["warnings"]))


def most_tensor_bytes(subject: str, gpu: Any, theirs: int) -> Row:
    ours = gpu["max_tensor_bytes"]
    row = equal(f"{subject}: most tensor bytes", ours, theirs)
    if subject != ASYNC_BACKEND or ours == theirs:
        return row
    # There PyTorch gives the pool's own count, in which the driver may round each block up.
    blocks = sum(line["count"] for line in gpu["peak"]["sites"])
    detail = f"{row.detail}, in {blocks} blocks that the pool may round up to {POOL_ALIGNMENT}"
    return verdict(row.check, 0 < theirs - ours < blocks * POOL_ALIGNMENT, detail)


def pytorch(allocator: str, runner: Runner) -> Iterator[Row]:
    (answer,), report = runner.record(
        runner.machine.torch_python(),
        PROBES / "training.py",
        variables={"PYTORCH_CUDA_ALLOC_CONF": allocator} if allocator else {},
    )
    gpu, subject = only_gpu(report), allocator or answer["version"]
    end = gpu["end"]
    yield most_tensor_bytes(subject, gpu, answer["most"])
    cache = end["tensor_bytes"] + end["cached_bytes"]
    yield equal(f"{subject}: reserved bytes", cache, answer["reserved"])
    yield total_against_nvml(subject, answer, end)
    if not allocator:
        opener = gpu["context"]["site"]
        yield verdict(
            f"{subject}: the context and its line",
            [gpu["ordinal"]] == answer["contexts"] and opener["file"].endswith("training.py"),
            f"{gpu['context']['api']} at `{opener['source']}`",
        )
        borrowed = [line for line in end["sites"] if "backward()" in line["site"]["source"]]
        held = sum(line["bytes"] for line in borrowed)
        yield verdict(f"{subject}: gradients have a line", held >= 14400 * 512 * 4, mib(held))


def checks(quick: bool) -> Iterator[Check]:
    yield Check("Direct memory", direct_memory, alone=True)
    for allocator in ALLOCATORS[: 1 if quick else None]:
        yield Check(f"PyTorch {allocator}".strip(), partial(pytorch, allocator), alone=True)
