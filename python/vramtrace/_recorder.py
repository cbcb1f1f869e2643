"""The recorder in this process, if it was preloaded. See preload/api/."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path
from typing import Any, NamedTuple

# Unlike CDLL, it keeps the GIL, which a census needs and a mark is too short to give up.
_process = ctypes.PyDLL(None)
is_loaded = hasattr(_process, "vramtrace_step")


def _function(name: str, result: Any = None, *parameters: Any) -> Any:
    if not hasattr(_process, name):
        return lambda *_: None
    function = getattr(_process, name)
    function.restype, function.argtypes = result, parameters
    return function


_BYTES = ctypes.POINTER(ctypes.c_uint64)
step = _function("vramtrace_step")
begin_scope = _function("vramtrace_scope_begin", None, ctypes.c_char_p)
end_scope = _function("vramtrace_scope_end_named", None, ctypes.c_char_p)
take_census = _function("vramtrace_census", ctypes.c_int)
has_stopped = _function("vramtrace_query_stopped", ctypes.c_int)
_folder = _function("vramtrace_query_folder", ctypes.c_char_p)
_rise = _function("vramtrace_query_rise", ctypes.c_int, ctypes.c_char_p, _BYTES, _BYTES)
_keepers_above = _function("vramtrace_query_keepers_above", None, ctypes.c_uint64)


class Rise(NamedTuple):
    """Live bytes above the level at a scope's start."""

    highest: int
    now: int


def rise_in(scope: str) -> Rise | None:
    """For an open scope. None when the recorder does not know."""
    highest, now = ctypes.c_uint64(), ctypes.c_uint64()
    return Rise(highest.value, now.value) if _rise(scope.encode(), highest, now) else None


def find_keepers_above(rise: int | None) -> None:
    _keepers_above(2**64 - 1 if rise is None else rise)


def folder() -> Path | None:
    """This process's part of the trace, once it has used CUDA."""
    path = _folder()
    return Path(os.fsdecode(path)) if path else None


def library() -> Path | None:
    if not is_loaded:
        return None
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    paths = (line.split(maxsplit=5)[-1] for line in lines if line.endswith(b"/libvramtrace.so"))
    return next((Path(os.fsdecode(path)) for path in paths), None)
