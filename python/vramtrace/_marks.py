"""What a job tells the recorder."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any, Callable, TypeVar, cast

from . import _recorder

_Function = TypeVar("_Function", bound=Callable[..., Any])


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


class scope:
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

    def __call__(self, function: _Function) -> _Function:
        kinds = (inspect.isclass, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if any(is_kind(function) for is_kind in kinds):
            raise TypeError("a scope cannot decorate a class or a generator: use `with` inside it")

        def call(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        async def wait(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return await function(*arguments, **keywords)

        wrapper = wait if inspect.iscoroutinefunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))
