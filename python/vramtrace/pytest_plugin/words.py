"""Sizes and lines, read and written as the vramtrace program does."""

from __future__ import annotations

import os
import re

from .._report import Site

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgtp])(?:b|ib?)?|(b|bytes?))?\s*", re.I | re.A)


def parse_size(given: object) -> int:
    """Raises ValueError. Every unit is a power of 1024."""
    match = _SIZE.fullmatch(str(given)) if isinstance(given, (str, int, float)) else None
    if match is None:
        raise ValueError(f'{given!r} is not a size, such as "2GiB" or "512 MB"')
    number, prefix, unit = match.groups()
    size = float(number) * 1024 ** ("kmgtp".index(prefix.lower()) + 1 if prefix else 0)
    if not prefix and not unit and 0 < size < 1 << 20:
        raise ValueError(f'{given!r} would be bytes. Give a unit, as in "{number}MiB"')
    if size >= 1 << 62:
        raise ValueError(f"{given!r} is too large")
    return int(size)


def format_size(size: int) -> str:
    if size < 1024:
        return f"{size} B"
    value, units = size / 1024, ["KiB", "MiB", "GiB", "TiB"]
    while value >= 1023.5 and len(units) > 1:
        value, units = value / 1024, units[1:]
    return f"{value:.{1 if value < 99.95 else 0}f} {units[0]}"


def format_site(site: Site | None) -> str:
    if site is None or not site.file:
        return "(no stack)"
    path = min(site.file, os.path.relpath(site.file), key=len)
    return f"{path}:{site.line}  {site.source}".rstrip()
