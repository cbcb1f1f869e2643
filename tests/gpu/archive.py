"""Packs the table, the logs and the traces of a run into one file that is small enough to send."""

from __future__ import annotations

import gzip
import json
import os
import socket
import tarfile
from pathlib import Path
from typing import Iterator

from machine import FAILED, ROOT, Machine, Row, folder_name

MOST_BYTES = (16 << 20) - 1
MOST_LOG_BYTES = 256 << 10  # A longer log loses its middle.
MOST_TRACE_BYTES = 256 << 20  # Compressing more would take too long, and it would not fit.
TOP = "vramtrace-test-gpu"


def member(name: str, content: bytes) -> bytes:
    header = tarfile.TarInfo(f"{TOP}/{name}")
    header.size = len(content)
    return header.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE)


def members(results: Path, item: Path) -> bytes | None:
    """A file or a folder as a stretch of a tar file. None if it is far too large."""
    files = sorted(file for file in (item, *item.rglob("*")) if file.is_file())
    if sum(file.stat().st_size for file in files) > MOST_TRACE_BYTES:
        return None
    parts = []
    for file in files:
        content, half = file.read_bytes(), MOST_LOG_BYTES // 2
        if file.suffix == ".log" and len(content) > MOST_LOG_BYTES:
            content = content[:half] + b"\n[...]\n" + content[-half:]
        parts.append(member(str(file.relative_to(results)), content))
    return b"".join(parts)


def write(results: Path, items: list[Path], file: Path, most_bytes: int = MOST_BYTES) -> list[str]:
    """Takes each item that still fits, and returns the names of the rest.

    Gzip files may be joined, so each item is compressed apart and its exact cost is known.
    """
    names = [str(item.relative_to(results)) for item in items]
    room = most_bytes - sum(len(name.encode()) + 1 for name in names) - 1024
    left_out = []
    with file.open("wb") as packed:
        for name, item in zip(names, items):
            stretch = members(results, item)
            part = None if stretch is None else gzip.compress(stretch, compresslevel=4)
            if part is None or len(part) > room:
                left_out.append(name)
            else:
                room -= packed.write(part)
        listing = "".join(f"{name}\n" for name in left_out).encode()
        end = bytes(2 * tarfile.BLOCKSIZE)
        packed.write(gzip.compress((member("left-out.txt", listing) if left_out else b"") + end))
    return left_out


def by_worth(results: Path, rows: dict[str, list[Row]]) -> Iterator[Path]:
    """The tables, the logs, the traces of checks that failed, and the rest as they ran."""
    yield from (results / "table.md", results / "results.json")
    yield from sorted(results.glob("logs/*"))
    for check in sorted(rows, key=lambda name: all(row.result != FAILED for row in rows[name])):
        yield from sorted(results.glob(f"traces/{folder_name(check)}/*"))


def pack(machine: Machine, table: str, rows: dict[str, list[Row]], file: Path) -> list[str]:
    results = machine.results
    described = {
        "simulated": machine.simulated,
        "checks": {folder_name(check): [row._asdict() for row in rows[check]] for check in rows},
        "figures": machine.figures,
        # What stored.py takes out of the traces.
        "host": socket.gethostname(),
        "folders": {
            "vramtrace": str(ROOT),
            "binaries": str(machine.binaries),
            "scratch": str(machine.scratch),
            "results": str(results),
            "home": os.path.expanduser("~"),
        },
    }
    (results / "table.md").write_text(table, encoding="utf-8")
    (results / "results.json").write_text(json.dumps(described, indent=1) + "\n")
    return write(results, list(by_worth(results, rows)), file)
