"""The marks `limit_gpu_memory` and `limit_gpu_leaks`."""

from __future__ import annotations

import gc
import sys
from typing import Generator

import pytest
from _pytest.runner import runtestprotocol

from .. import _program, _recorder
from .._report import ScopeLine, ScopeUse, report
from .scopes import name_of
from .words import format_site, format_size, parse_size

MEMORY = "limit_gpu_memory"
LEAKS = "limit_gpu_leaks"
MARKS = {
    MEMORY: "fail if live GPU memory rises by more than this during the test",
    LEAKS: "fail if the test leaves more live GPU memory than this",
}


def _limits_of(item: pytest.Item) -> dict[str, int]:
    """Raises ValueError."""
    limits = {}
    for name in MARKS:
        # To pytest, a function's mark is closer than that of one of its parameters.
        of_case = getattr(getattr(item, "callspec", None), "marks", ())
        mark = next((one for one in of_case if one.name == name), item.get_closest_marker(name))
        if mark is None:
            continue
        sizes = [*mark.args, *(value for key, value in mark.kwargs.items() if key == "size")]
        try:
            if len(sizes) != 1 or len(mark.args) + len(mark.kwargs) != 1:
                raise ValueError(f'it takes one size, as in {name}("2GiB")')
            limits[name] = parse_size(sizes[0])
        except ValueError as error:
            raise ValueError(f"{item.nodeid}: {name}: {error}") from None
    return limits


def _describe(lines: list[ScopeLine]) -> list[str]:
    text = []
    for line in lines:
        text.append(f"  {format_size(line.bytes):>9}  {line.count:>4} x  {format_site(line.site)}")
        if line.keeper is None:
            continue
        text.append(f"{'':21}Kept by {line.keeper.text}")
        if line.keeper.site not in (None, line.site):
            stored = "Probably stored" if line.keeper.probably else "Stored"
            text.append(f"{'':21}{stored} at {format_site(line.keeper.site)}")
    return text


def _uses_of(name: str) -> tuple[list[ScopeUse], bool]:
    """And whether the GPUs are simulated. Raises _program.Error."""
    folder = _recorder.folder()
    if folder is None:
        raise _program.Error("the recording has stopped")
    _recorder.take_census()
    found = report(folder, at=f"scope:{name}")
    return found.processes[0].scopes[0].gpus, found.simulated


def _judge(name: str, limits: dict[str, int], rise: _recorder.Rise | None) -> list[str]:
    """Why the test fails. `rise` is quick to get, and the trace is read only if it is too high."""
    if rise is None:
        return ["the limits cannot be checked, since the recording of this process has stopped"]
    seen = {MEMORY: rise.highest, LEAKS: rise.now}
    passed = [mark for mark, limit in limits.items() if seen[mark] > limit]
    if not passed:
        return []
    gc.collect()
    try:
        uses, is_simulated = _uses_of(name)
    except _program.Error as error:
        over = [
            f"{mark}: {format_size(seen[mark])}, over {format_size(limits[mark])}"
            for mark in passed
        ]
        return [*over, f"Its lines cannot be read: {error}"]
    text = []
    for mark in passed:
        for use in uses:
            verb, size, lines = (
                ("took", use.peak_bytes, use.peak_sites)
                if mark == MEMORY
                else ("left", use.left_bytes, use.left_sites)
            )
            if size <= limits[mark]:
                continue
            gpu = f"{'simulated ' * is_simulated}GPU {use.gpu}"
            excess = (
                f"{format_size(size - limits[mark])} over its limit of {format_size(limits[mark])}"
            )
            text += [f"{mark}: the test {verb} {format_size(size)} on {gpu}, {excess}"]
            text += _describe(lines)
    return text


class Limits:
    def __init__(self) -> None:
        self.item: pytest.Item | None = None  # That is being run by this plugin.
        self.rise: _recorder.Rise | None = None

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        try:
            has_limits = bool(_limits_of(item))
        except ValueError as error:
            problem = str(error)
        else:
            if not has_limits or self.item is item:
                return
            problem = f"{item.nodeid}: its limits cannot be checked, since another plugin runs it"
        pytest.fail(problem, pytrace=False)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, None]:
        if self.item is not item:
            yield
            return
        # Earlier tests' garbage would make room for this one. So would the frames of the last
        # failure, which pytest drops as a test starts.
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)
        if _recorder.folder() is not None:
            gc.collect()
        _recorder.find_keepers_above(_limits_of(item).get(MEMORY))
        yield
        _recorder.find_keepers_above(None)
        self.rise = _recorder.rise_in(name_of(item.nodeid))

    # What a test stores in its own fixtures, as backward() does in a model, goes with them. So the
    # verdict waits for the teardown.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not any(item.get_closest_marker(name) for name in MARKS):
            return None
        self.item, self.rise = item, None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for result in runtestprotocol(item, log=False, nextitem=nextitem):
            item.ihook.pytest_runtest_logreport(report=self._with_verdict(item, result))
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        self.item = None
        return True

    def _with_verdict(self, item: pytest.Item, result: pytest.TestReport) -> pytest.TestReport:
        ran_through = result.passed or str(result.longrepr).startswith("[XPASS(strict)]")
        if result.when != "call" or not ran_through:
            return result
        text = "\n".join(_judge(name_of(item.nodeid), _limits_of(item), self.rise))
        if not text:
            return result
        # Through pytest's own hook, so that xfail applies.
        call = pytest.CallInfo.from_call(lambda: pytest.fail(text, pytrace=False), "call")
        call.start, call.stop, call.duration = result.start, result.stop, result.duration
        failed: pytest.TestReport = item.ihook.pytest_runtest_makereport(item=item, call=call)
        return failed
