"""`pytest --vramtrace`. Without that flag it only makes its marks known. See docs/pytest.md."""

from __future__ import annotations

from typing import Generator

import pytest

from . import launch
from .limits import MARKS, Limits
from .scopes import Scopes
from .summary import Summary


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("vramtrace", "GPU memory")
    group.addoption(
        "--vramtrace", action="store_true", help="Record GPU memory, and check its limits"
    )
    group.addoption(
        "--vramtrace-simulate",
        metavar="GPUS",
        help="The same on simulated GPUs: 2, h100 or h100:8",
    )


# Around pytest's own capture of the output, and before any conftest.py imports PyTorch.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, None]:
    if launch.is_needed(early_config.known_args_namespace) and launch.is_the_program():
        launch.start_again(early_config.known_args_namespace)
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    return launch.run_in_child(config) if launch.is_needed(config.option) else None


def pytest_configure(config: pytest.Config) -> None:
    for name, meaning in MARKS.items():
        config.addinivalue_line("markers", f"{name}(size): with --vramtrace, {meaning}")
    if not launch.is_asked_for(config.option):
        return
    for plugin in (Scopes(), Limits(), Summary()):
        config.pluginmanager.register(plugin)
