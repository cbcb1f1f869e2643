"""Runs the samples through tests/samples/, which knows their marks, and the overhead benchmark."""

from __future__ import annotations

import re
import shlex
import shutil
from functools import partial
from pathlib import Path
from typing import Iterator

import nvcc
import workloads
from machine import FAILED, NOTED, OK, ROOT, SKIPPED, Check, Machine, Row, Runner, Skip, Stage

# These size themselves by the free memory, or are judged by the whole GPU's figures.
NEEDS_THE_GPU_ALONE = re.compile(
    r"blame: (oom|stall)|mem_get_info\(\)\n|// unattributed|OutOfMemoryError"
)
QUICK = ("missing_free", "stray_context")
PREFIX = "Sample "

# A healthy job stays healthy when all of its work goes to one GPU, of any size.
ONTO_ONE_GPU = (
    (r"(--simulate|--nproc-per-node) \d+", r"\1 1"),
    (r"(cuda:|set_device\()[1-9]", r"\g<1>0"),
)
OF_ANY_SIZE = (r" --memory \w+", "")

# The checker throws a sample's trace away, so its `vramtrace` keeps a copy.
KEEPING_TRACES = """#!/bin/sh
[ "$1" = run ] || exec {vramtrace} "$@"
{vramtrace} "$@"
status=$?
mkdir -p "$KEPT_TRACES"
cp -R vramtrace-sample "$KEPT_TRACES/$(($(ls "$KEPT_TRACES" | wc -l) + 1))"
exit $status
"""


def write_script(file: Path, text: str) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)
    file.chmod(0o755)


def prepare(machine: Machine) -> None:
    """Makes the scratch folder look like a checkout and a build tree, with `python` at hand."""
    scratch = machine.scratch
    vramtrace = shlex.quote(str(machine.vramtrace))
    write_script(scratch / "bin/vramtrace", KEEPING_TRACES.format(vramtrace=vramtrace))
    for name, arguments in (("python", ""), ("torchrun", "-m torch.distributed.run")):
        script = f'#!/bin/sh\nexec {shlex.quote(machine.python or "")} {arguments} "$@"\n'
        write_script(scratch / "python" / name, script)

    for folder in ("samples", "tests/samples/witness"):
        shutil.copytree(ROOT / folder, scratch / "source" / folder, copy_function=shutil.copyfile)
    for sample in scratch.glob("source/samples/pytorch/healthy/*.py"):
        text = sample.read_text(encoding="utf-8")
        for old, new in (OF_ANY_SIZE, *(ONTO_ONE_GPU if len(machine.gpus) == 1 else ())):
            text = re.sub(old, new, text)
        sample.write_text(text, encoding="utf-8")


def run_sample(sample: Path, runner: Runner) -> Iterator[Row]:
    machine = runner.machine
    source = machine.scratch / "source" / sample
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
            **workloads.surroundings(machine),
            "KEPT_TRACES": str(runner.traces),
            "VRAMTRACE_TEST_GPUS": ",".join(machine.gpus),
            "VRAMTRACE_TEST_SOURCE": str(machine.scratch / "source"),
            "VRAMTRACE_TEST_BUILD": str(machine.scratch),
            "VRAMTRACE_TORCH_PYTHON": str(machine.scratch / "python/python"),
        },
        status=None,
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
    sources = [*ROOT.glob("samples/cuda/**/*.cu"), *ROOT.glob("samples/pytorch/**/*.py")]
    # A false alarm on real CUDA is likelier than a missed fault, so the healthy ones go first.
    for source in sorted(sources, key=lambda file: (file.parent.name != "healthy", file)):
        if source.parent.name != "modules" and (not quick or source.stem in QUICK):
            alone = bool(NEEDS_THE_GPU_ALONE.search(source.read_text(encoding="utf-8")))
            run = partial(run_sample, source.relative_to(ROOT))
            # A sample that has the GPU to itself gives the least for its time.
            yield Check(PREFIX + source.stem, run, Stage.LAST if alone else Stage.SAMPLES, alone)
    yield Check("Overhead", partial(benchmark, quick), Stage.COST, alone=True)
