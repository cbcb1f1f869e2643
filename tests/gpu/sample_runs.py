"""Runs the samples through tests/samples/, which knows their marks, and the overhead benchmark."""

from __future__ import annotations

import re
import shlex
from functools import partial
from pathlib import Path
from typing import Iterator

import nvcc
from machine import FAILED, NOTED, OK, ROOT, SKIPPED, Check, Machine, Row, Runner, Skip

# These size themselves by the free memory, or are judged by the whole GPU's figures.
NEEDS_THE_GPU_ALONE = re.compile(r"blame: (oom|stall)|mem_get_info\(\)\n|// unattributed")
QUICK = ("missing_free", "stray_context")
PREFIX = "Sample "


def prepare(machine: Machine) -> None:
    """Makes the scratch folder look like a build tree, and gives it `python` and `torchrun`."""
    (machine.scratch / "bin").symlink_to(machine.binaries / "bin")
    (machine.scratch / "python").mkdir()
    for name, arguments in (("python", ""), ("torchrun", "-m torch.distributed.run")):
        script = machine.scratch / "python" / name
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(machine.python or "")} {arguments} "$@"\n')
        script.chmod(0o755)


def run_sample(source: Path, runner: Runner) -> Iterator[Row]:
    machine = runner.machine
    # Such a sample is healthy only because its kernels are slow, and real ones cannot be made so.
    if source.parent.name == "healthy" and "--kernel-time" in source.read_text(encoding="utf-8"):
        raise Skip("needs kernels of a given length")
    if source.suffix == ".cu":
        nvcc.build(runner, source)
    else:
        machine.torch_python()
    output = runner.run(
        machine.binaries / "samples_checker",
        f"--gtest_filter=*/{source.stem}",
        "--gtest_color=no",
        variables={
            "VRAMTRACE_TEST_GPUS": ",".join(machine.gpus),
            "VRAMTRACE_TEST_SOURCE": str(ROOT),
            "VRAMTRACE_TEST_BUILD": str(machine.scratch),
            "VRAMTRACE_TORCH_PYTHON": str(machine.scratch / "python/python"),
        },
        check=False,
    )
    tests = re.findall(r"\[ RUN +\] (\S+)\n(.*?)\[ *(OK|FAILED|SKIPPED) *\] \1", output, re.DOTALL)
    if not tests or "[  PASSED  ]" not in output:
        yield Row("", FAILED, f"the checker did not finish: {output[-200:]}")
    for test, text, outcome in tests:
        name = f"{PREFIX}{source.stem} ({test.rpartition('/')[0]})"
        said = re.sub(r"\S+:\d+: (Failure|Skipped)\n", "", text)
        result = {"OK": OK, "FAILED": FAILED, "SKIPPED": SKIPPED}[outcome]
        yield Row(name, result, "" if result == OK else said)


def benchmark(quick: bool, runner: Runner) -> Iterator[Row]:
    output = runner.run(
        runner.machine.torch_python(),
        ROOT / "benchmarks/run.py",
        "overhead",
        "--real-gpu",
        f"--vramtrace={runner.machine.vramtrace}",
        f"--rounds={1 if quick else 15}",
        "--generations=1",
    )
    table = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")]
    for measure, *figures in table[1:]:
        yield Row(measure, NOTED, "; ".join(figures))


def checks(quick: bool) -> Iterator[Check]:
    for source in sorted(
        [*ROOT.glob("samples/cuda/**/*.cu"), *ROOT.glob("samples/pytorch/**/*.py")]
    ):
        if source.parent.name != "modules" and (not quick or source.stem in QUICK):
            alone = bool(NEEDS_THE_GPU_ALONE.search(source.read_text(encoding="utf-8")))
            yield Check(PREFIX + source.stem, partial(run_sample, source), alone)
    yield Check("Overhead", partial(benchmark, quick), alone=True)
