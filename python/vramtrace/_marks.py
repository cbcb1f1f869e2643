"""What a job tells the recorder."""

from __future__ import annotations

import sys
from contextlib import ContextDecorator

from . import _recorder


def _can_mark() -> bool:
    """torch.compile would have to break its graph for a mark, so there they do nothing."""
    if not _recorder.is_loaded:
        return False
    compiler = sys.modules.get("torch.compiler")
    return compiler is None or not hasattr(compiler, "is_compiling") or not compiler.is_compiling()


def is_recording() -> bool:
    """Whether this process runs under the recorder, and that has not stopped."""
    return _recorder.is_loaded and not _recorder.has_stopped()


def step() -> None:
    """Says that the job has finished a step. From then on `backward()` counts no steps."""
    if _can_mark():
        _recorder.step()


def _encoded(name: str) -> bytes:
    return name.replace("\0", " ").encode(errors="backslashreplace")


class scope(ContextDecorator):
    """Names a part of the job, in a `with` statement or as a function's decorator.

    It covers all that the process does meanwhile, on any thread.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f'a scope needs a name, as in scope("eval"), not {name!r}')
        if not name:
            raise ValueError("a scope's name is empty")
        self.name = name

    def __enter__(self) -> None:
        if _can_mark():
            _recorder.begin_scope(_encoded(self.name))

    def __exit__(self, *exception: object) -> None:
        if _can_mark():
            _recorder.end_scope(_encoded(self.name))
