"""Checks what the recorder and the simulator assume about CUDA, and what no header promises."""

from __future__ import annotations

import sys
from functools import partial
from typing import Iterator

import nvcc
from machine import (
    FAILED,
    NOTED,
    PROBES,
    Check,
    Failure,
    Row,
    Runner,
    Skip,
    Stage,
    fact,
    mib,
    only_gpu,
    verdict,
)


def linked_runtime(runner: Runner) -> Iterator[Row]:
    major = nvcc.build(runner, PROBES / "runtime.cu")
    for linkage in nvcc.LINKAGES:
        name = f"CUDA {major}, {linkage}: Retain and cuMemAlloc are hooked"
        program = runner.machine.scratch / "samples" / linkage / "runtime"
        try:
            (answer,), report = runner.record(program)
            gpu = only_gpu(report)
        except Failure as failure:
            yield Row(name, FAILED, str(failure))
            continue
        context, held = gpu["context"], gpu["peak"]["direct_bytes"]
        blamed = context["site"]["source"]
        yield verdict(
            name,
            not context["discovered"] and "cudaSetDevice" in blamed and held == answer["bytes"],
            f"context {'found later' if context['discovered'] else 'seen'} at `{blamed}`; "
            f"{mib(held)} of {mib(answer['bytes'])}",
        )
        yield Row(
            f"CUDA {major}, {linkage}: a context's size",
            NOTED,
            f"{mib(context['bytes'])}{' (estimate)' if context['estimated'] else ''}, "
            f"and {mib(answer['first_launch'])} more after a launch",
        )


def first_calls(major: int, runner: Runner) -> Iterator[Row]:
    gpus = runner.machine.gpus[:2]
    answers, report = runner.record(
        sys.executable,
        PROBES / "calls.py",
        runner.machine.runtime(major),
        len(gpus),
        variables={"CUDA_VISIBLE_DEVICES": ",".join(gpus)},
    )
    recorded = {process["pid"]: process["gpus"] for process in report["processes"]}
    missed, surprises, late = [], [], []
    for answer in answers:
        call, seen = answer["call"], recorded.get(answer["pid"], [])
        outcome = answer.get("error") or f"contexts on {answer['contexts']}"
        if answer["expected"] is None:
            yield Row(f"CUDA {major}: {call}", NOTED, f"{outcome}; {len(seen)} recorded")
            continue
        if answer.get("contexts") != answer["expected"]:
            surprises.append(f"{call}: {outcome}")
        if "contexts" in answer and sorted(gpu["ordinal"] for gpu in seen) != answer["contexts"]:
            missed.append(call)
        if any(gpu["context"]["discovered"] or not gpu["context"]["site"]["line"] for gpu in seen):
            late.append(call)
    for claim, faults in (
        ("the report's contexts are the driver's", missed),
        ("each context is seen as it opens", late),
        ("calls open the contexts we expect", surprises),
    ):
        detail = "; ".join(faults) or f"{len(answers)} first calls on {len(gpus)} GPU(s)"
        yield verdict(f"CUDA {major}: {claim}", not faults, detail)


def entry_point(major: int, runner: Runner) -> Iterator[Row]:
    (answer,), report = runner.record(*fact("entry_point", runner.machine.runtime(major)))
    held = only_gpu(report)["peak"]["direct_bytes"]
    yield verdict("", held == answer["bytes"], f"{mib(held)} of {mib(answer['bytes'])} seen")


def addresses(runner: Runner) -> Iterator[Row]:
    (answer,) = runner.ask(*fact("addresses"))
    different = ", ".join(answer["different"]) or "none"
    yield Row("", NOTED, f"of {answer['asked']}, these differ: {different}")


def queries_in_capture(runner: Runner) -> Iterator[Row]:
    codes = runner.ask(*fact("queries_in_capture"))[0]["codes"]
    detail = "; ".join(f"{name}: {query}, {end}" for name, (query, end) in codes.items())
    yield Row("", NOTED, f"codes of the query and of the capture. {detail}")


def long_capture(runner: Runner) -> Iterator[Row]:
    (answer,), _ = runner.record(*fact("long_capture"))
    yield verdict("", answer["codes"] == [0, 0], f"codes {answer['codes']}")


def granularities(runner: Runner) -> Iterator[Row]:
    sizes = runner.ask(*fact("granularities"))[0]["sizes"]
    yield Row("", NOTED, "; ".join(f"{name}: {mib(size)}" for name, size in sizes.items()))


def released_memory(holder: str, gpus: int, runner: Runner) -> Iterator[Row]:
    if len(runner.machine.gpus) < gpus:
        raise Skip(f"needs {gpus} GPUs")
    (answer,), report = runner.record(
        sys.executable,
        PROBES / "holders.py",
        holder,
        variables={"CUDA_VISIBLE_DEVICES": ",".join(runner.machine.gpus[:gpus])},
    )
    if "lacks" in answer:
        raise Skip(f"this GPU has no {answer['lacks']}")
    counted = sum(gpu["end"]["direct_bytes"] for gpu in report["processes"][0]["gpus"])
    yield verdict(
        "", counted == answer["kept"], f"{mib(counted)} counted, {mib(answer['kept'])} kept"
    )


def profiler_with_cupti(runner: Runner) -> Iterator[Row]:
    """CUPTI takes one subscriber, so all that is promised is that the job survives."""
    job = [runner.machine.torch_python(), PROBES / "training.py", "--profile"]
    (answer,), report = runner.record(*job, flags=["--cupti"])
    yield Row("", NOTED, f"it sees {answer['kernels']} kernels. {'; '.join(report['warnings'])}")


def checks(quick: bool) -> Iterator[Check]:
    yield Check("nvcc's runtime", linked_runtime, alone=True)
    for major in (12, 13):
        yield Check(f"CUDA {major}: first calls", partial(first_calls, major))
        yield Check(f"CUDA {major}: cudaGetDriverEntryPoint is hooked", partial(entry_point, major))
    yield Check("A recorded capture stays valid", long_capture)

    detail = partial(Check, stage=Stage.DETAILS)
    yield detail("Granularity", granularities, alone=True)
    for holder, gpus in (("mapping", 1), ("array", 1), ("multicast", 2)):
        check = partial(released_memory, holder, gpus)
        yield detail(f"Released memory, held by {holder}", check, alone=True)
    yield detail("cuGetProcAddress against the exports", addresses)
    yield detail("Queries during a capture", queries_in_capture)
    if not quick:
        yield detail("torch.profiler with --cupti", profiler_with_cupti)
