"""Compares the report with figures from outside vramtrace: PyTorch's, the driver's and NVML's."""

from __future__ import annotations

import csv
import json
from functools import partial
from typing import Any, Iterator

from machine import (
    MIB,
    NOTED,
    PROBES,
    Check,
    Row,
    Runner,
    Skip,
    Stage,
    direct_bytes_by_library,
    equal,
    fact,
    mib,
    only_gpu,
    source_of,
    verdict,
)

ASYNC_BACKEND = "backend:cudaMallocAsync"
POOL_ALIGNMENT = 512

# NVML's figure for a process leaves out some of the driver's tables, which the GPU's figure has.
NVML_SLACK = 32 * MIB
# The most that no call may explain. Each is less than a block that its probe takes.
DRIVER_REMAINDER = 32 * MIB
PYTORCH_REMAINDER = 512 * MIB
HANDLE_REMAINDER = 2 * MIB  # A page, for rounding and for the handle's streams and events.


def remainder_is_bounded(subject: str, answer: Any, end: Any, bound: int) -> Row:
    """The report's total is NVML's by definition, so what can be wrong is how much it explains.

    The probe is alone on the GPU, and says how far CUDA's free memory fell once it had a context.
    That needs no figure for a process, which a sandbox may not give.
    """
    remainder = answer["taken"] - end["tensor_bytes"] - end["cached_bytes"] - end["direct_bytes"]
    reported = end["unattributed_bytes"]
    agrees = reported is None or abs(reported - remainder) <= NVML_SLACK
    return verdict(
        f"{subject}: little is unattributed",
        -2 * MIB <= remainder <= bound and agrees,
        f"{mib(remainder)} of {mib(answer['taken'])}, and at most {mib(bound)} may be; "
        f"the report says {mib(reported)}",
    )


def context_size(answer: Any, context: Any) -> Row:
    check, opened = "Driver: a context's size is the GPU's rise", answer["opened"]
    if "error" in opened:
        return Row(check, NOTED, f"NVML cannot be asked: {opened['error']}")
    size, rise = context["bytes"], opened["used"] - answer["before"]["used"]
    detail = f"{mib(size)}{' (estimate)' if context['estimated'] else ''} against {mib(rise)}"
    return verdict(check, size is not None and abs(size - rise) <= NVML_SLACK, detail)


def direct_memory(runner: Runner) -> Iterator[Row]:
    (answer,), report = runner.record(*fact("direct_memory"))
    gpu = only_gpu(report)
    yield equal("Driver: plain and pooled bytes", gpu["end"]["direct_bytes"], answer["direct"])
    yield context_size(answer, gpu["context"])
    yield remainder_is_bounded("Driver", answer, gpu["end"], DRIVER_REMAINDER)
    listed = answer["opened"].get("listed")
    yield Row("NVML's pids and bytes", NOTED, f"pid {answer['pid']} sees {listed}")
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
    yield remainder_is_bounded(subject, answer, end, PYTORCH_REMAINDER)
    if not allocator:
        opener = gpu["context"]["site"]
        yield verdict(
            f"{subject}: the context and its line",
            [gpu["ordinal"]] == answer["contexts"] and opener["file"].endswith("training.py"),
            f"{gpu['context']['api']} at `{opener['source']}`",
        )
        yield all_direct_bytes_are_owned(subject, end)
        by_cublas = direct_bytes_by_library(end, "model(")["cuBLAS"]
        yield verdict(f"{subject}: cuBLAS's bytes have a line", by_cublas > 0, mib(by_cublas))
        borrowed = [line for line in end["sites"] if "backward()" in source_of(line)]
        held = sum(line["bytes"] for line in borrowed)
        yield verdict(f"{subject}: gradients have a line", held >= 14400 * 512 * 4, mib(held))


def all_direct_bytes_are_owned(subject: str, account: Any) -> Row:
    """For a job that takes nothing from CUDA itself."""
    owned = direct_bytes_by_library(account)
    nobodys = account["direct_bytes"] - sum(owned.values())
    detail = "".join(f"{name} {mib(size)}; " for name, size in owned.items())
    return verdict(
        f"{subject}: direct bytes have owners", not nobodys, f"{detail}none {mib(nobodys)}"
    )


def handles(runner: Runner) -> Iterator[Row]:
    answers, report = runner.record(runner.machine.torch_python(), PROBES / "handles.py")
    end = only_gpu(report)["end"]
    for answer in answers:
        library, count, taken = answer["library"], answer["handles"], answer["taken"]
        owned = direct_bytes_by_library(end, f"# {library}")[library]
        yield verdict(
            f"{library}'s bytes have their owner",
            abs(taken - owned) <= count * HANDLE_REMAINDER,
            f"a handle takes {mib(taken / count)}, and the report gives it {mib(owned / count)}",
        )


def kernel_count(runner: Runner) -> Iterator[Row]:
    machine = runner.machine
    job = [machine.torch_python(), PROBES / "training.py", "--profile"]
    (answer,), _ = runner.record(*job)
    events = csv.DictReader(runner.read("export", "--format", "csv", "-o", "-").splitlines())
    ours = sum(
        int(e["amount"]) for e in events if (e["event"], e["kind"]) == ("work_count", "kernel")
    )
    theirs, witness = answer["kernels"], "torch.profiler's"
    if machine.simulated:  # The profiler sees nothing there.
        ledger = json.loads(runner.run(machine.binaries / "lib/vramtrace/simulator/ledger"))
        process = [one for one in ledger["processes"] if one["pid"] == answer["pid"]][-1]
        theirs, witness = process["gpus"][0]["launches"], "the simulator's"
    elif theirs == 0 and runner.ask(*job)[0]["kernels"] == 0:
        raise Skip(f"torch.profiler sees no kernels here, with or without the recorder's {ours}")
    yield verdict("", ours == theirs > 0, f"{ours} against {witness} {theirs}")


def checks(quick: bool) -> Iterator[Check]:
    yield Check("Direct memory", direct_memory, alone=True)
    yield Check("PyTorch", partial(pytorch, ""), alone=True)
    yield Check("Handles", handles, alone=True)
    yield Check("The kernel count is torch.profiler's", kernel_count)
    for allocator in () if quick else ("expandable_segments:True", ASYNC_BACKEND):
        yield Check(f"PyTorch {allocator}", partial(pytorch, allocator), Stage.DETAILS, alone=True)
