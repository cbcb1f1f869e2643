"""The recorder must be there when Python starts, so pytest is started again under it."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

import pytest

from .. import _program, _recorder

_STARTED = "VRAMTRACE_PYTEST"


def is_asked_for(options: Namespace) -> bool:
    return bool(options.vramtrace) or options.vramtrace_simulate is not None


def is_needed(options: Namespace) -> bool:
    if not is_asked_for(options):
        return False
    if not _recorder.is_loaded and _STARTED in os.environ:
        raise pytest.UsageError("--vramtrace: the recorder did not load. Try `vramtrace doctor`")
    wants_gpus = options.vramtrace_simulate is not None
    if _recorder.is_loaded and wants_gpus and "VRAMTRACE_SIM_STATE" not in os.environ:
        raise pytest.UsageError(
            "--vramtrace-simulate: pytest is recorded already: give --simulate to `vramtrace run`"
        )
    return not _recorder.is_loaded


def is_the_program() -> bool:
    """False when another program calls pytest.main(), and so must not be replaced."""
    script = Path(sys.argv[0])
    return script.name in ("pytest", "py.test") or script.parts[-2:] == ("pytest", "__main__.py")


def _recorded(options: Namespace, command: list[str]) -> list[str]:
    gpus = options.vramtrace_simulate
    try:
        program = str(_program.find())
        if gpus is not None:
            _program.run("simulate", f"--gpus={gpus}", "--", "true")
    except _program.Error as error:
        raise pytest.UsageError(str(error).replace("--gpus", "--vramtrace-simulate")) from None
    trace = os.environ.get("VRAMTRACE_OUTPUT") or tempfile.mkdtemp(prefix="vramtrace-pytest-")
    if Path(trace, "run-id").exists():
        raise pytest.UsageError(f"VRAMTRACE_OUTPUT names {trace}, which holds another run")
    simulate = [] if gpus is None else [f"--simulate={gpus}"]
    return [program, "run", "--no-report", f"--output={trace}", *simulate, "--", *command]


def start_again(options: Namespace) -> NoReturn:
    # Unlike sys.argv, this has the interpreter's own options, and a wrapper such as coverage.
    words = Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1]
    command = _recorded(options, [sys.executable, *map(os.fsdecode, words)])
    os.execve(command[0], command, {**os.environ, _STARTED: "1"})


def run_in_child(config: pytest.Config) -> int:
    if config.invocation_params.plugins:
        raise pytest.UsageError(
            "--vramtrace cannot start pytest again with this program's own plugins: put "
            "`vramtrace run --` in front of the program"
        )
    words = map(os.fspath, config.invocation_params.args)
    command = _recorded(config.option, [sys.executable, "-m", "pytest", *words])
    return subprocess.call(command, env={**os.environ, _STARTED: "1"})
