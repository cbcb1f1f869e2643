"""Finds the vramtrace program, and runs it."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from . import _recorder


class Error(Exception):
    """The vramtrace program is missing, or could not do what was asked. The text says why."""


def find() -> Path:
    """That of this process's recorder, of this package's installation, or on the PATH."""
    recorder = _recorder.library()
    roots = [recorder.parent.parent] if recorder else []
    # As far up as PREFIX/lib/python3.N/site-packages/vramtrace/ leads.
    for root in roots + list(Path(__file__).absolute().parents)[:5]:
        if (root / "bin/vramtrace").is_file() and (root / "lib/libvramtrace.so").is_file():
            return root / "bin/vramtrace"
    on_path = shutil.which("vramtrace")
    if on_path is None:
        raise Error("the vramtrace program is neither beside this package nor on the PATH")
    return Path(on_path).resolve()


def run(*words: str | os.PathLike[str], statuses: tuple[int, ...] = (0,), **variables: str) -> str:
    """Returns what the command prints."""
    environment = {**os.environ, **variables}
    for name in ("LD_PRELOAD", "LD_AUDIT"):
        environment.pop(name, None)
    result = subprocess.run(
        [find(), *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=environment,
        check=False,
    )
    if result.returncode not in statuses:
        cause = result.stderr.strip().replace("vramtrace: ", "", 1)
        raise Error(cause or f"vramtrace ended with status {result.returncode}")
    return result.stdout
