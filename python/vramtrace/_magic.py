"""The magic `%vramtrace`."""

from __future__ import annotations

import shlex
import sys

from . import _program, _recorder

_NOT_RECORDED = """\
This kernel is not recorded. To get one that is, run this in a terminal, and then choose the new
kernel in the notebook's menu:

    {python} -m vramtrace install-kernel

With no GPU, add --simulate 1. For IPython in a terminal: vramtrace run -- ipython"""


def _text(options: list[str]) -> str:
    if not _recorder.is_loaded:
        return _NOT_RECORDED.format(python=shlex.quote(sys.executable))
    if _recorder.has_stopped():
        return "vramtrace: the recording of this kernel has stopped. The kernel's log says why."
    folder = _recorder.folder()
    if folder is None:
        return "vramtrace: this kernel is recorded, and has not used a GPU so far."
    if {"--json", "--redact", "--help", "-h"} & set(options):
        return _program.run("report", folder, *options, COLUMNS="100").rstrip()
    # First, since the report takes its keepers from the same census.
    keepers = _program.run("keepers", folder, statuses=(0, 1), COLUMNS="100")
    report = _program.run("report", folder, *options, COLUMNS="100")
    lines = [line for line in report.splitlines() if "the trace has no end" not in line]
    return "\n".join(lines).rstrip() + f"\n\nWhat keeps the memory now, in {keepers}".rstrip()


def magic(line: str) -> None:
    """Shows this kernel's findings, its peak, and what keeps its GPU memory now.

    It takes the options of `vramtrace report`, such as `--at end`, `--by module` or `--html FILE`.
    """
    try:
        print(_text(shlex.split(line)))
    except (_program.Error, ValueError) as error:
        print(f"vramtrace: {error}", file=sys.stderr)
