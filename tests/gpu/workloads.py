"""Runs the libraries that users do. Each must survive the recorder, be counted, and be let be."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any, Iterator

import equalities
from machine import (
    MIB,
    PROBES,
    Check,
    Machine,
    Row,
    Runner,
    Skip,
    WrongStatus,
    direct_bytes_by_library,
    mib,
    only_gpu,
    problems,
    source_of,
    verdict,
)

# What a framework may take beside its pool, such as a handle of cuBLAS.
BESIDE_THE_POOL = 256 * MIB
KEEPER = 'trainer.history["val"][*]'

NOT_SIMULATED = {"CuPy": "it has NVIDIA's runtime inside, which accepts only a genuine driver"}


def surroundings(machine: Machine) -> dict[str, str]:
    """No network, and no caches outside the scratch folder."""
    return {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(machine.scratch / "torchinductor_cache"),
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
        "TRITON_CACHE_DIR": str(machine.scratch / "triton"),
        "CUPY_CACHE_DIR": str(machine.scratch / "cupy"),
        # JAX would take three quarters of a GPU that other checks are using.
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.05",
    }


def require(runner: Runner, python: str, package: str) -> None:
    try:
        runner.run(python, "-c", f"import importlib.util as u; assert u.find_spec({package!r})")
    except WrongStatus:
        raise Skip(f"{package} is not installed") from None


def require_hardware(name: str, runner: Runner) -> None:
    if runner.machine.simulated and name in NOT_SIMULATED:
        raise Skip(NOT_SIMULATED[name])


def is_quiet(subject: str, report: Any, note: str) -> Row:
    alarms = [f"{found['summary']} at `{source_of(found)}`" for found in problems(report)]
    return verdict(f"{subject}: no false alarm", not alarms, "; ".join(alarms) or note)


def peak_has_its_line(subject: str, gpu: Any, probe: str) -> Row:
    heaviest = (gpu["peak"]["sites"] or [{"site": None, "bytes": 0}])[0]
    site = heaviest["site"] or {"file": "no line", "line": 0}
    place = f"{site['file'].rpartition('/')[2]}:{site['line']}"
    return verdict(
        f"{subject}: the peak is at the job's own line",
        place.startswith(probe),
        f"{mib(heaviest['bytes'])} at {place}",
    )


def record_torch(runner: Runner, *job: object) -> tuple[Any, Any]:
    command = [runner.machine.torch_python(), PROBES / "torch_jobs.py", *job]
    (answer,), report = runner.record(*command, variables=surroundings(runner.machine))
    return answer, report


def torch_job(name: str, package: str, job: list[str], runner: Runner) -> Iterator[Row]:
    require(runner, runner.machine.torch_python(), package)
    answer, report = record_torch(runner, *job)
    gpu = only_gpu(report)
    yield is_quiet(name, report, answer.get("note", ""))
    yield equalities.most_tensor_bytes(name, gpu, answer["most"])
    yield peak_has_its_line(name, gpu, "torch_jobs.py")
    if name in ("NCCL", "cuFFT", "ResNet"):
        yield equalities.all_direct_bytes_are_owned(name, gpu["peak"])
    if name == "NCCL":
        owned = direct_bytes_by_library(gpu["peak"])[name]
        yield verdict("NCCL: a communicator's bytes are seen", owned > 0, mib(owned))


def other_framework(name: str, has_pool: bool, runner: Runner) -> Iterator[Row]:
    python, package = runner.machine.python or sys.executable, name.lower()
    require_hardware(name, runner)
    require(runner, python, package)
    command = [python, PROBES / "other_jobs.py", package]
    (answer,), report = runner.record(*command, variables=surroundings(runner.machine))
    if "lacks" in answer:
        raise Skip(answer["lacks"])
    gpu, theirs = only_gpu(report), answer["bytes"]
    ours = gpu["peak"]["direct_bytes"]
    yield is_quiet(name, report, f"version {answer['version']}")
    yield verdict(
        f"{name}: its bytes are seen",
        0 <= ours - theirs <= BESIDE_THE_POOL,
        f"{mib(ours)} against {mib(theirs)}",
    )
    yield peak_has_its_line(name, gpu, "other_jobs.py")
    if has_pool:
        said = any(f"{name} keeps a pool" in warning for warning in report["warnings"])
        yield verdict(f"{name}: the report says that it sees a pool", said, "")


def names_the_keeper(check: str, keeper: Any) -> Row:
    if keeper is None:
        return verdict(check, False, "no keeper")
    right = keeper["path"] == KEEPER and source_of(keeper).endswith("# stores")
    return verdict(check, right, f"{keeper['text']}, stored at `{source_of(keeper)}`")


def keepers(runner: Runner) -> Iterator[Row]:
    answer, report = record_torch(runner, "leak", runner.machine.vramtrace)
    found = problems(report)
    leaks = [one for one in found if one["kind"] == "growth" and "# allocates" in source_of(one)]
    summaries = "; ".join(one["summary"] for one in found) or "no finding"
    yield verdict("Keepers: a leak is found at its line", len(found) == len(leaks) == 1, summaries)
    yield names_the_keeper("Keepers: the report names it", leaks[0]["keeper"] if leaks else None)
    asked = answer["asked"]
    largest = asked["keepers"][0] if asked["answered"] and asked["keepers"] else None
    row = names_the_keeper("Keepers: the running job names it", largest)
    pause = f"a pause of {asked['census']['pause_seconds']:.3f} s" if asked["census"] else ""
    yield row._replace(detail=f"{row.detail}; {asked['message'] or pause}")


def checks(quick: bool) -> Iterator[Check]:
    # The slowest start first.
    jobs = [
        ("torch.compile", "triton", ["compiled", "default"]),
        ("torch.compile with graphs", "triton", ["compiled", "reduce-overhead"]),
        ("generate()", "transformers", ["generate"]),
        ("ResNet", "torchvision", ["resnet"]),
        ("NCCL", "torch", ["nccl"]),
        ("cuFFT", "torch", ["fft"]),
    ]
    for name, package, job in jobs[-2:] if quick else jobs:
        yield Check(name, partial(torch_job, name, package, job))
    yield Check("Keepers", keepers)
    for name, has_pool in (("JAX", True), ("CuPy", True), ("Numba", False)):
        yield Check(name, partial(other_framework, name, has_pool))
