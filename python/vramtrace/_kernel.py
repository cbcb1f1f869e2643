"""A Jupyter kernel that is recorded."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from . import _program


def install(name: str, gpus: str | None, prefix: str | None) -> str:
    """Returns what to tell the user."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise _program.Error(f"--name {name!r}: use letters, digits, '.', '_' and '-'")
    if importlib.util.find_spec("ipykernel") is None:
        raise _program.Error(f"{sys.executable} has no ipykernel: pip install ipykernel")
    from jupyter_client.kernelspec import KernelSpecManager

    program = _program.find()
    if gpus is not None:
        _program.run("simulate", f"--gpus={gpus}", "--", "true")
    title = f"Python {sys.version_info[0]} (vramtrace{', simulated GPUs' if gpus else ''})"
    command = [sys.executable, "-m", "vramtrace", "kernel", str(program), gpus or ""]
    # An installation without pip is found only by this variable.
    home = Path(__file__).absolute().parent.parent
    variables = {} if home.name.endswith("-packages") else {"PYTHONPATH": str(home)}
    spec = {
        "argv": [*command, "-f", "{connection_file}"],
        "display_name": title,
        "language": "python",
        "env": variables,
    }
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, name)
        source.mkdir()
        (source / "kernel.json").write_text(json.dumps(spec, indent=1))
        place = KernelSpecManager().install_kernel_spec(
            str(source), name, user=prefix is None, prefix=prefix
        )
    return f'Installed the kernel "{title}" in {place}.\nChoose it, and run %vramtrace in a cell.'


def start(program: str, gpus: str, arguments: list[str]) -> NoReturn:
    """The kernel replaces this process, so Jupyter can interrupt and end it as any other."""
    recorder = Path(program).parent.parent / "lib/libvramtrace.so"
    preloads = f"{os.environ.get('LD_PRELOAD', '')} {recorder}".strip()
    command = [sys.executable, "-m", "ipykernel_launcher", *arguments, "--ext=vramtrace"]
    command = ["env", f"LD_PRELOAD={preloads}", *command]
    if gpus:
        command = [program, "simulate", f"--gpus={gpus}", "--", *command]
    os.environ.setdefault("VRAMTRACE_KEEPERS", "1")
    os.execvp(command[0], command)
