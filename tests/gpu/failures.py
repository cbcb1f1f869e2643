"""Runs the GPU out of memory in three ways, and checks each cause, line and remedy."""

from __future__ import annotations

import json
import re
import sys
from functools import partial
from typing import Any, Iterator

from machine import (
    MIB,
    PROBES,
    Check,
    Failure,
    Row,
    Runner,
    Skip,
    Stage,
    mib,
    only_gpu,
    problems,
    source_of,
    verdict,
)

BYTES_A_SEQUENCE = 350 * MIB  # About what probes/encoder.py takes for each of its batch.
PROMISE_ERROR = 0.2  # As docs/out-of-memory.md allows.
NEIGHBOURS_REMAINDER = 64 * MIB
# One for each compute capability.
GPU_TYPES = {
    "sm_70": "v100",
    "sm_75": "t4",
    "sm_80": "a100",
    "sm_86": "a10g",
    "sm_89": "l40s",
    "sm_90": "h100",
    "sm_100": "b200",
    "sm_120": "rtx5090",
}


def failure_at(report: Any, mark: str) -> Any:
    """The failure at the probe's line that ends with this comment."""
    found = [finding for finding in problems(report) if finding["kind"] == "oom"]
    for failure in found:
        if source_of(failure).endswith(mark):
            return failure
    elsewhere = "".join(f"; there is one at `{source_of(failure)}`" for failure in found)
    raise Failure(f"the report has no failure at the line marked `{mark}`{elsewhere}")


def has_cause(check: str, failure: Any, cause: str) -> Row:
    call = f" in {failure['api']}" if failure["api"] else ""
    detail = f"{failure['summary']},{call} at `{source_of(failure)}`"
    return verdict(check, failure["cause"] == cause, detail)


def at_a_launch(runner: Runner) -> Iterator[Row]:
    machine = runner.machine
    (answer,), report = runner.record(
        machine.torch_python(),
        PROBES / "full_cache.py",
        variables=machine.simulator_with(module_size=64 * MIB),
        status=1,
    )
    yield has_cause("", failure_at(report, answer["line"]), "held-by-cache")


def two_processes(runner: Runner) -> Iterator[Row]:
    answers, report = runner.record(sys.executable, PROBES / "neighbours.py", status=1)
    gpus = {process["pid"]: process["gpus"][0] for process in report["processes"]}
    right, details = len(answers) == 2, []
    for answer in answers:
        gpu = gpus[answer["pid"]]
        own = answer["bytes"] + (gpu["context"]["bytes"] or 0)
        right &= gpu["peak"]["direct_bytes"] == answer["bytes"]
        right &= abs(gpu["max_total_bytes"] - own) <= NEIGHBOURS_REMAINDER
        details.append(f"{mib(gpu['max_total_bytes'])} against {mib(own)}")
    yield verdict("Two processes: each has only its own bytes", right, "; ".join(details))
    check = "Two processes: the other is blamed"
    yield has_cause(check, failure_at(report, "# fails"), "other-process")


def remedies(runner: Runner) -> Iterator[Row]:
    machine = runner.machine
    job = [machine.torch_python(), PROBES / "encoder.py"]
    if machine.gpu_bytes < 10 << 30:
        raise Skip("needs a GPU of 10 GiB")
    batch = int(1.4 * machine.gpu_bytes / BYTES_A_SEQUENCE) // 8 * 8
    failure = failure_at(runner.record(*job, batch, status=1)[1], "# fails")
    yield has_cause("Remedies: a step that is too large is blamed", failure, "full")

    offered = {remedy["name"]: remedy for remedy in reversed(failure["remedies"])}
    if not {"checkpointing", "smaller-batch"} <= offered.keys():
        raise Failure(f"the report offers only {sorted(offered)}")
    divisor = int((re.findall(r"to 1/(\d+)", offered["smaller-batch"]["text"]) or [2])[0])
    small, smaller = batch // divisor, batch // divisor // 2
    runs = {"checkpointing": f"{batch}:checkpointed", "smaller-batch": str(small)}
    # The job fails here if a remedy does not make it fit.
    peaks = {one["run"]: one["most"] for one in runner.ask(*job, smaller, *runs.values())[1:]}
    # No GPU at hand holds the whole batch, but the peak is linear in it.
    each = (peaks[str(small)] - peaks[str(smaller)]) / (small - smaller)
    whole = peaks[str(small)] + each * (batch - small)
    for name, run in runs.items():
        promised, freed = offered[name]["frees_bytes"], whole - peaks[run]
        yield verdict(
            f"Remedies: {name} fits, and frees what it promised",
            abs(promised - freed) <= PROMISE_ERROR * freed,
            f"{mib(promised)} promised, {mib(freed)} freed of {mib(whole)}",
        )


def fit(runner: Runner) -> Iterator[Row]:
    machine = runner.machine
    job = [machine.torch_python(), PROBES / "encoder.py"]
    if machine.gpu_bytes < 10 << 30 or machine.architecture not in GPU_TYPES:
        raise Skip("needs a GPU of 10 GiB, like one that can be simulated")
    like_this = ["--gpus", GPU_TYPES[machine.architecture], "--memory", machine.gpu_bytes]
    output = runner.run(machine.vramtrace, "fit", "--json", *like_this, "--", *job, "{}")
    answer = json.loads(output[output.index("{") :])
    # The job fails here if the answer is wrong.
    (_, real), report = runner.record(*job, answer["value"])
    for part, simulated, measured in (
        ("tensors", answer["peak"]["tensor_bytes"], real["most"]),
        ("the total", answer["peak_bytes"], only_gpu(report)["max_total_bytes"]),
    ):
        yield verdict(
            f"fit: its batch runs, and its figure for {part} is within the margin",
            measured - simulated <= answer["margin_bytes"],
            f"batch {answer['value']}: {mib(simulated)} simulated, {mib(measured)} here",
        )


def checks(quick: bool) -> Iterator[Check]:
    failure = partial(Check, stage=Stage.FAILURES, alone=True)
    yield failure("Two processes", two_processes)
    yield failure("A failure at a launch", at_a_launch)
    if not quick:
        yield failure("Remedies", remedies)
        yield failure("fit", fit)
