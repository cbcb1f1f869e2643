"""Checks vramtrace on this machine's GPUs and prints one table. docs/real-gpus.md explains it."""

from __future__ import annotations

import argparse
import collections
import os
import re
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator

import assumptions
import equalities
import sample_runs
from machine import FAILED, NOTED, OK, SKIPPED, Check, Failure, Machine, Row, Runner, Skip, fact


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
    print(
        f"{check.name}: {results} ({time.monotonic() - start:.0f} s)", file=sys.stderr, flush=True
    )
    return rows


def find_gpus(runner: Runner) -> Iterator[Row]:
    machine, (found,) = runner.machine, runner.ask(*fact("gpus"))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(gpu) for gpu in range(found["count"])]
    machine.gpus = names[: found["count"]]
    machine.architecture, machine.cuda = found["architecture"], found["cuda"]
    os.environ["CUDA_VISIBLE_DEVICES"] = machine.gpus[0]  # A check that needs more says so.
    version = f"{machine.cuda // 1000}.{machine.cuda % 1000 // 10}"
    yield Row("", NOTED, f"{found['count']} x {found['name']}, driver for CUDA {version}")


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


def doctor(quick: bool, runner: Runner) -> Iterator[Row]:
    machine = runner.machine
    path = f"{machine.scratch / 'python'}:" if machine.python and not quick else ""
    output = runner.run(machine.vramtrace, "doctor", variables={"PATH": path + os.environ["PATH"]})
    for level, state, evidence in re.findall(r"^(\w[\w ]*?) +(yes|partly|no) +(.*)", output, re.M):
        # The machine may really lack these.
        optional = level in ("NVML", "CUPTI", "Runtime") or level == "PyTorch" and not path
        result = OK if state == "yes" else NOTED if optional else FAILED
        yield Row(f"Doctor: {level}", result, f"{state}: {evidence}")


def run_all(machine: Machine, checks: list[Check]) -> list[Row]:
    """The samples that need the GPU alone come last: they give the least for their time."""
    alone = [check for check in checks if check.alone]
    last = [check for check in alone if check.name.startswith(sample_runs.PREFIX)]
    shared = [check for check in checks if not check.alone]
    rows = {check.name: attempt(machine, check) for check in alone if check not in last}
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 10)) as pool:
        for check, result in zip(shared, pool.map(lambda each: attempt(machine, each), shared)):
            rows[check.name] = result
    rows.update({check.name: attempt(machine, check) for check in last})
    return [row for check in checks for row in rows[check.name]]


def fold_samples(rows: list[Row]) -> list[Row]:
    """One row for the samples that passed, and one for each reason to skip."""
    kept, groups = [], collections.defaultdict(list)
    for row in rows:
        if row.check.startswith(sample_runs.PREFIX) and row.result != FAILED:
            groups[row.result, row.detail.strip()].append(row.check.split()[1])
        else:
            kept.append(row)
    for (result, reason), runs in groups.items():
        names = sorted(set(runs))
        detail = f"{reason}: {', '.join(names)}" if reason else ""
        kept.append(Row(f"{len(runs)} runs of {len(names)} samples", result, detail))
    return kept


def print_table(rows: list[Row]) -> None:
    width = max(len(row.check) for row in rows)
    print(f"\n| {'Check':{width}} | Result  | Detail |\n|{'-' * (width + 2)}|---------|---|")
    for row in rows:
        detail = "".join(filter(str.isprintable, " ".join(row.detail.split()))).replace("|", "/")
        print(f"| {row.check:{width}} | {row.result:7} | {detail[:300]} |")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/test-gpu", description=__doc__)
    parser.add_argument("binaries", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--python", help="a Python with PyTorch (default: the one on the PATH)")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the checks so named")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="where to make a folder of logs")
    parser.add_argument("--time-limit", type=float, default=290, metavar="SECONDS")
    parser.add_argument("--quick", action="store_true", help="run a little of every kind of check")
    options = parser.parse_args()

    start = time.monotonic()
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
    logs = Path(tempfile.mkdtemp(prefix="vramtrace-test-gpu-", dir=options.logs)).resolve()
    # The checks set these themselves.
    for name in ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "VRAMTRACE_OUTPUT"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory(prefix="vramtrace-scratch-") as scratch:
        limit = options.time_limit
        machine = Machine(options.binaries.resolve(), Path(scratch), logs, start + limit, limit / 3)
        version = (machine.binaries / "version").read_text()
        rows = [Row("Binaries", NOTED, version), *attempt(machine, Check("GPUs", find_gpus))]
        if machine.gpus:
            machine.python = find_pytorch(machine, options.python)
            sample_runs.prepare(machine)
            checks = [Check("Doctor", lambda runner: doctor(options.quick, runner), alone=True)]
            for module in (assumptions, equalities, sample_runs):
                checks += module.checks(options.quick)
            chosen = [check for check in checks if re.search(options.only, check.name)]
            if not chosen:
                parser.error(f"no check's name matches {options.only!r}")
            rows += run_all(machine, chosen)

    print_table(fold_samples(rows))
    counts = collections.Counter(row.result for row in rows)
    print(
        f"\n{', '.join(f'{counts[result]} {result}' for result in (OK, FAILED, NOTED, SKIPPED))}",
        f"in {time.monotonic() - start:.0f} s on",
        "SIMULATED GPUs, which measure nothing." if machine.simulated else "real hardware.",
        f"Logs and traces: {logs}",
    )
    if time.monotonic() >= machine.deadline:
        print(
            f"Time ran out, with a load of {os.getloadavg()[0]:.1f} on",
            f"{len(os.sched_getaffinity(0))} cores. Stop other work, or raise --time-limit.",
        )
    return 1 if counts[FAILED] else 0


if __name__ == "__main__":
    sys.exit(main())
