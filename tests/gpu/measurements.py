"""Measures, with no recorder, what the simulator has to invent."""

from __future__ import annotations

import collections
import sys
from functools import partial
from typing import Any, Iterator

from machine import MIB, NOTED, PROBES, Check, Row, Runner, Stage, mib


def describe(figure: Any) -> str:
    if "error" in figure:
        return f"unknown, {figure['error']}"
    value, unit = figure["value"], figure["unit"]
    if value is None:
        return "no limit found"
    if unit == "seconds":
        return f"{value * 1e3:.3g} ms" if value >= 1e-3 else f"{value * 1e6:.3g} us"
    return mib(value) if unit == "bytes" and abs(value) >= MIB else f"{value:.0f} {unit}"


def rows(runner: Runner, figures: list[Any], prefix: str = "") -> Iterator[Row]:
    """One row for each group. The archive gets the exact figures."""
    runner.machine.figures += [{k: v for k, v in f.items() if k != "pid"} for f in figures]
    groups = collections.defaultdict(list)
    for figure in figures:
        groups[figure.get("group", "")].append(f"{figure['name']}: {describe(figure)}")
    for group, parts in groups.items():
        yield Row(group and prefix + group, NOTED, "; ".join(parts))


def driver(question: str, runner: Runner) -> Iterator[Row]:
    machine = runner.machine
    command = [sys.executable, PROBES / "driver_costs.py", question]
    if question == "times":
        command.append(machine.runtime(13 if machine.cuda >= 13000 else 12))
    # A simulated kernel ignores its argument, which says how long to take.
    variables = machine.simulator_with(kernel_time=10**9) if question == "queue" else {}
    yield from rows(runner, runner.ask(*command, variables=variables))


def pytorch(runner: Runner) -> Iterator[Row]:
    figures = runner.ask(runner.machine.torch_python(), PROBES / "torch_costs.py")
    yield from rows(runner, figures, "First use: ")


def checks(quick: bool) -> Iterator[Check]:
    measurement = partial(Check, stage=Stage.MEASUREMENTS, alone=True)
    yield measurement("Driver's sizes", partial(driver, "sizes"))
    yield measurement("Driver's times", partial(driver, "times"))
    yield measurement("Driver's queue", partial(driver, "queue"))
    if not quick:
        yield measurement("PyTorch's modules and workspaces", pytorch)
