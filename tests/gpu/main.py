"""Checks vramtrace on this machine's GPUs and prints one table. docs/real-gpus.md explains it."""

from __future__ import annotations

import argparse
import collections
import itertools
import math
import os
import platform
import re
import shutil
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator

import archive
import assumptions
import equalities
import failures
import measurements
import sample_runs
import workloads
from machine import (
    FAILED,
    NOTED,
    OK,
    OUT_OF_TIME,
    SIMULATED,
    SKIPPED,
    Check,
    Failure,
    Machine,
    Row,
    Runner,
    Skip,
    fact,
)

PACKING_SECONDS = 20  # Kept back from the time limit.
MOST_AT_ONCE = 12


def attempt(machine: Machine, check: Check) -> list[Row]:
    """Whatever goes wrong becomes a row of this check, and the others go on."""
    runner, rows, start = Runner(machine, check.name), [], time.monotonic()
    try:
        for row in check.run(runner):
            rows.append(row._replace(check=row.check or check.name))
        if not rows:
            raise Failure("it gave no result")
    except Skip as reason:
        rows.append(Row(check.name, SKIPPED, str(reason)))
    except Exception as error:
        runner.note(traceback.format_exc())
        rows.append(Row(check.name, FAILED, str(error) if type(error) is Failure else repr(error)))
    results = "/".join(sorted({row.result for row in rows}))
    progress = f"{check.name}: {results} ({time.monotonic() - start:.0f} s)\n"
    runner.note(progress)
    sys.stderr.write(progress)
    return rows


def find_gpus(runner: Runner) -> Iterator[Row]:
    machine, (found,) = runner.machine, runner.ask(*fact("gpus"))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(gpu) for gpu in range(found["count"])]
    machine.gpus = names[: found["count"]]
    machine.architecture, machine.cuda = found["architecture"], found["cuda"]
    machine.gpu_bytes = found["bytes"]
    os.environ["CUDA_VISIBLE_DEVICES"] = machine.gpus[0]  # A check that needs more says so.
    version = f"{machine.cuda // 1000}.{machine.cuda % 1000 // 10}"
    yield Row("", NOTED, f"{found['count']} x {found['name']}, driver for CUDA {version}")
    system = f"{platform.system()} {platform.release()} on {platform.machine()}"
    yield Row("System", NOTED, f"{system}, {len(os.sched_getaffinity(0))} cores")


def find_pytorch(machine: Machine, chosen: str | None) -> str | None:
    # Reading version.py takes no time, and an import takes seconds.
    script = (
        "import importlib.util as u, runpy; folder = u.find_spec('torch').origin[:-11];"
        "assert runpy.run_path(folder + 'version.py')['cuda']"
    )
    for python in filter(None, map(shutil.which, [chosen] if chosen else ["python", "python3"])):
        try:
            Runner(machine, "PyTorch search").run(os.path.abspath(python), "-c", script)
            return os.path.abspath(python)
        except Failure:
            continue
    return None


def share_byte_code(machine: Machine) -> None:
    """uv installs none, and then every job would spend most of its time compiling PyTorch."""
    script = (
        "import importlib.util as u, os; folder = u.find_spec('torch').origin[:-11];"
        "assert os.path.exists(u.cache_from_source(folder + '_dynamo/__init__.py'))"
    )
    try:
        Runner(machine, "PyTorch search").run(machine.python, "-c", script)
    except Failure:
        os.environ["PYTHONPYCACHEPREFIX"] = str(machine.scratch / "byte-code")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def doctor(quick: bool, runner: Runner) -> Iterator[Row]:
    machine = runner.machine
    path = f"{machine.scratch / 'python'}:" if machine.python and not quick else ""
    output = runner.run(machine.vramtrace, "doctor", variables={"PATH": path + os.environ["PATH"]})
    for level, state, evidence in re.findall(r"^(\w[\w ]*?) +(yes|partly|no) +(.*)", output, re.M):
        # The machine may really lack these.
        optional = level in ("NVML", "CUPTI", "Runtime") or level == "PyTorch" and not path
        result = OK if state == "yes" else NOTED if optional else FAILED
        yield Row(f"Doctor: {level}", result, f"{state}: {evidence}")


def run_all(machine: Machine, checks: list[Check]) -> dict[str, list[Row]]:
    """The rows of each check, in the order of their running."""

    def turn(check: Check) -> tuple[int, bool]:
        return check.stage, not check.alone

    rows = {}
    for (_, shared), members in itertools.groupby(sorted(checks, key=turn), turn):
        group = list(members)
        at_once = min(len(os.sched_getaffinity(0)), MOST_AT_ONCE) if shared else 1
        with ThreadPoolExecutor(at_once) as pool:
            results = pool.map(lambda check: attempt(machine, check), group)
            rows.update(zip((check.name for check in group), results))
    return rows


def fold(rows: list[Row]) -> list[Row]:
    """One row for the samples that passed, for each reason to skip some, and for all not run."""
    kept, unreached, groups = [], [], collections.defaultdict(list)
    for row in rows:
        if row.detail == OUT_OF_TIME:
            unreached.append(row.check)
        elif row.check.startswith(sample_runs.PREFIX) and row.result != FAILED:
            groups[row.result, row.detail.strip()].append(row.check.split()[1])
        else:
            kept.append(row)
    for (result, reason), runs in groups.items():
        names = sorted(set(runs))
        detail = f"{reason}: {', '.join(names)}" if reason else ""
        kept.append(Row(f"{len(runs)} runs of {len(names)} samples", result, detail))
    if unreached:
        kept.append(
            Row(f"{len(unreached)} checks", FAILED, f"{OUT_OF_TIME}: {', '.join(unreached)}")
        )
    return kept


def table(rows: list[Row]) -> str:
    width = max(len(row.check) for row in rows)
    lines = [f"| {'Check':{width}} | Result  | Detail |", f"|{'-' * (width + 2)}|---------|---|"]
    for row in rows:
        detail = "".join(filter(str.isprintable, " ".join(row.detail.split()))).replace("|", "/")
        lines.append(f"| {row.check:{width}} | {row.result:7} | {detail[:400]} |")
    return "\n".join(lines)


def conclusion(machine: Machine, rows: list[Row], seconds: float) -> str:
    counts = collections.Counter(row.result for row in rows)
    tally = ", ".join(f"{counts[result]} {result}" for result in (OK, FAILED, NOTED, SKIPPED))
    where = "SIMULATED GPUs, which measure nothing" if machine.simulated else "real hardware"
    lines = [f"{tally} in {seconds:.0f} s on {where}."]
    if counts[FAILED]:
        lines.append("Failed: " + "; ".join(r.check for r in fold(rows) if r.result == FAILED))
    if time.monotonic() >= machine.deadline:
        lines.append(
            f"Time ran out, with a load of {os.getloadavg()[0]:.1f} on "
            f"{len(os.sched_getaffinity(0))} cores. Stop other work, or raise --time-limit."
        )
    return "\n".join(lines)


def all_checks(quick: bool) -> list[Check]:
    checks = [Check("Doctor", lambda runner: doctor(quick, runner), alone=True)]
    for module in (equalities, workloads, assumptions, failures, measurements, sample_runs):
        checks += module.checks(quick)
    return checks


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/test-gpu", description=__doc__)
    parser.add_argument("binaries", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--python", help="a Python with PyTorch (default: the one on the PATH)")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the checks so named")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="where to make a folder of logs")
    parser.add_argument("--archive", type=Path, metavar="FILE", help="the .tar.gz to pack it in")
    parser.add_argument(
        "--time-limit",
        type=float,
        default=math.inf if SIMULATED else 540,
        metavar="SECONDS",
        help="for everything (default: 540, and none on the simulator)",
    )
    parser.add_argument("--quick", action="store_true", help="run a little of every kind of check")
    options = parser.parse_args()
    options.checks = [c for c in all_checks(options.quick) if re.search(options.only, c.name)]
    if not options.checks:
        parser.error(f"no check's name matches {options.only!r}")
    if options.archive:
        try:  # Better now than after the run.
            options.archive.parent.mkdir(parents=True, exist_ok=True)
            options.archive.open("ab").close()
        except OSError as error:
            parser.error(f"cannot write {options.archive}: {error.strerror}")
    return options


def main() -> int:
    start, options = time.monotonic(), read_options()
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
    results = Path(tempfile.mkdtemp(prefix="vramtrace-test-gpu-", dir=options.logs)).resolve()
    (results / "logs").mkdir()
    # The checks set these themselves.
    allocators = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "XLA_CLIENT_MEM_FRACTION")
    for name in (*allocators, "VRAMTRACE_OUTPUT"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory(prefix="vramtrace-scratch-") as scratch:
        seconds = options.time_limit - min(PACKING_SECONDS, options.time_limit / 10)
        binaries = options.binaries.resolve()
        machine = Machine(binaries, Path(scratch).resolve(), results, start + seconds, seconds / 4)
        # A run that is told to stop still leaves its table and its archive.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(machine, "deadline", 0))

        by_check = {"Binaries": [Row("Binaries", NOTED, (binaries / "version").read_text())]}
        by_check["GPUs"] = attempt(machine, Check("GPUs", find_gpus))
        if machine.gpus:
            machine.python = find_pytorch(machine, options.python)
            if machine.python:
                share_byte_code(machine)
            sample_runs.prepare(machine)
            by_check.update(run_all(machine, options.checks))

        rows = [row for rows in by_check.values() for row in rows]
        text = f"{table(fold(rows))}\n\n{conclusion(machine, rows, time.monotonic() - start)}\n"
        print("\n" + text, end="", flush=True)
        packed = options.archive or results.with_name(results.name + ".tar.gz")
        left_out = archive.pack(machine, text, by_check, packed)
    print(f"Logs and traces: {results}\nArchive: {packed} ({packed.stat().st_size >> 10} KiB)")
    if left_out:
        print(f"It had no room for {len(left_out)} logs and traces, which its left-out.txt names.")
    return 1 if any(row.result == FAILED for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
