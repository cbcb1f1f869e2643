"""The section at the end of the run."""

from __future__ import annotations

import os
import shlex
from typing import Any, Iterator

import pytest

from .. import _program
from .._report import Report, ScopeLine, report
from .scopes import IMPORT, SETUP, name_of
from .words import format_site, format_size

_MOST_TESTS = 5


def _ranking(title: str, rows: list[tuple[int, str, list[ScopeLine]]]) -> Iterator[str]:
    largest: dict[str, tuple[int, list[ScopeLine]]] = {}
    for size, name, lines in sorted(rows, key=lambda row: (-row[0], row[1])):
        if size > 0:
            largest.setdefault(name, (size, lines))
    if largest:
        yield title
    for name, (size, lines) in list(largest.items())[:_MOST_TESTS]:
        yield f"  {format_size(size):>9}  {name}"
        if lines:
            yield f"{'':15}most at {format_site(lines[0].site)}"


def _strays(found: Report) -> Iterator[str]:
    for finding in found.findings:
        if finding.kind != "stray-context":
            continue
        scope = finding.scope or "code outside every test"
        for ending, words in ((SETUP, "a fixture of "), (IMPORT, "importing ")):
            if scope.endswith(ending):
                scope = words + scope[: -len(ending)]
        yield f"{finding.summary}, opened by {scope}"
        yield f"  {format_site(finding.site)}"
        yield f"  Fix: {finding.fix}"


def _lines(found: Report, tests: set[str]) -> Iterator[str]:
    users = [process for process in found.processes if process.gpus]
    uses = [
        (scope.name, use)
        for process in users
        for scope in process.scopes
        if scope.name in tests
        for use in scope.gpus
    ]
    if not users:
        yield "No use of a GPU was recorded."
    yield from _ranking(
        "Tests that took the most, above the level at their start:",
        [(use.peak_bytes, name, use.peak_sites) for name, use in uses],
    )
    yield from _ranking(
        "Tests that left the most:", [(use.left_bytes, name, use.left_sites) for name, use in uses]
    )
    yield from _strays(found)
    others = sum(1 for process in users if not process.scopes)
    if others:
        yield (
            f"The tests started {others} other process{'es' * (others > 1)} that used a GPU. "
            "No limit or figure here counts them."
        )
    for gap in found.gaps:
        yield f"The trace is incomplete: {gap}"


class Summary:
    def __init__(self) -> None:
        self.tests: set[str] = set()
        self.trace = os.environ.get("VRAMTRACE_OUTPUT", "")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.tests.add(name_of(nodeid))

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if not self.tests or hasattr(config, "workerinput"):
            return
        try:
            found = report(self.trace)
        except _program.Error as error:
            terminalreporter.section("vramtrace")
            terminalreporter.line(f"The trace cannot be read: {error}")
            return
        terminalreporter.section("vramtrace" + " (simulated GPUs)" * found.simulated)
        for line in _lines(found, self.tests):
            terminalreporter.line(line)
        if any(process.gpus for process in found.processes):
            terminalreporter.line(f"For more: vramtrace report {shlex.quote(self.trace)} --at TEST")
