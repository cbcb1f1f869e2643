"""Marks for a job that vramtrace records, and its reports as objects.

import vramtrace

with vramtrace.scope("eval"):   # Both do nothing when the job is not recorded.
    vramtrace.step()

for finding in vramtrace.report("trace").findings:
    print(finding.kind, finding.site)
"""

from typing import Any

from ._marks import is_recording, scope, step
from ._program import Error
from ._report import (
    Account,
    Context,
    Finding,
    Gpu,
    Keeper,
    Line,
    Process,
    Report,
    Scope,
    ScopeLine,
    ScopeUse,
    Site,
    report,
)

__all__ = [
    "Account",
    "Context",
    "Error",
    "Finding",
    "Gpu",
    "Keeper",
    "Line",
    "Process",
    "Report",
    "Scope",
    "ScopeLine",
    "ScopeUse",
    "Site",
    "is_recording",
    "report",
    "scope",
    "step",
]


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext vramtrace`."""
    from ._magic import magic

    shell.register_magic_function(magic, "line", "vramtrace")
