"""Gives each test a scope, from its call until its fixtures are gone."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Generator

import pytest

from .._marks import scope

SETUP = " (setup)"
IMPORT = " (import)"


def name_of(nodeid: str) -> str:
    """As the report gives it back."""
    return "".join(letter if letter.isprintable() else "?" for letter in nodeid[:1000]) or "?"


class Scopes:
    def __init__(self) -> None:
        self.open = ExitStack()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, object, None]:
        with ExitStack() as stack:
            if isinstance(collector, pytest.Module):
                stack.enter_context(scope(name_of(collector.nodeid) + IMPORT))
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, None]:
        with self.open:
            yield

    # Fixtures that serve many tests are made here, so this is no part of the test's own scope.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, None]:
        self.open.close()  # Of an earlier try.
        with scope(name_of(item.nodeid) + SETUP):
            yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, None]:
        self.open.enter_context(scope(name_of(item.nodeid)))
        yield
