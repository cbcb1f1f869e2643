"""Turns the traces in an archive of scripts/test-gpu into stored tests.

Each trace gets made-up hosts, paths and GPU ids, and beside it the lasting part of its report.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import trace_text
from machine import FAILED, ROOT

STORED = ROOT / "tests/gpu/stored"
HOST = "node1"
# The same on every machine, and the report takes what is in them for the system's or CUDA's.
SYSTEM = r"/(bin|dev|proc|lib(64)?|usr/(bin|include|lib(64)?|local/(lib(64)?|cuda[-.\d]*)))/"
# An absolute path of two parts or more, as its folder and its last part.
PATH = r"(?<![\w.)\]/])(/[^\s\"':;,=()/]+(?:/[^\s\"':;,=()/]+)*)(/[^\s\"':;,=()/]+)"
# What follows these tells the report whose code a file is, so it stays.
PACKAGES = r"/lib(?:64)?/python3[.\dt]*/|/(?:site|dist)-packages/|/targets/\w+-linux/"
UUID = r"(?<=GPU-|MIG-)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"

ACCOUNT_PARTS = "total tensor cached direct context unattributed".split()


class Disguise:
    """Gives the same made-up name to the same host, folder or GPU, in all traces of an archive."""

    def __init__(self, host: str, folders: dict[str, str]) -> None:
        self.host = host
        self.known = {path: f"/{name}" for name, path in folders.items() if name != "home"}
        self.home = folders["home"].rstrip("/")
        self.numbers: dict[str, int] = {}
        longest_first = "|".join(map(re.escape, sorted(self.known, key=len, reverse=True)))
        # A known folder may have spaces in it, and nothing under it is the user's own.
        self.pattern = re.compile(rf"({longest_first})(?![\w.-])(\S*)|{PATH}|({UUID})")

    def number(self, secret: str) -> int:
        return self.numbers.setdefault(secret, len(self.numbers) + 1)

    def replacement(self, match: re.Match[str]) -> str:
        known, under_it, folder, last, uuid = match.groups()
        if known:
            return self.known[known] + under_it
        if uuid:
            return f"00000000-0000-0000-0000-{self.number(uuid):012x}"
        path = match[0]
        if re.match(SYSTEM, path):
            return path
        if path == self.home:
            return "/home"
        package = re.search(PACKAGES, path)
        if package:
            return f"/opt/env{self.number(path[: package.start()])}{path[package.start() :]}"
        return f"/folder{self.number(folder)}{last}"

    def text(self, text: str) -> str:
        text = self.pattern.sub(self.replacement, text)
        return re.sub(rf"(?<![\w.]){re.escape(self.host)}(?!\w)", HOST, text)

    def field(self, name: str, value: bytes) -> bytes:
        if name == "Process.host":
            return HOST.encode()
        if name.endswith(".build_id") or name == "Line.text":  # Source, not of this machine.
            return value
        return self.text(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def copy_in_disguise(trace: Path, copy: Path, disguise: Disguise) -> None:
    for file in sorted(trace.rglob("*")):
        if file.is_dir():
            continue
        if file.name == "ring":
            raise ValueError("a process did not exit cleanly, and its ring cannot be rewritten")
        # A process's folder is <host>-<pid>-<start>.
        name = re.sub(r"^[^/]*(-\d+-\d+/)", rf"{HOST}\1", str(file.relative_to(trace)))
        data = file.read_bytes()
        if data.startswith(b"VRAMTRC\n"):
            data = trace_text.rewrite_file(data, disguise.field)
        else:
            data = disguise.field(file.name, data)
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes(data)


def place(site: Any) -> str | None:
    return f"{Path(site['file']).name}:{site['line']}" if site and site["file"] else None


def lasting_account(account: Any) -> dict[str, Any]:
    lines = {}
    for line in account["sites"]:
        lines[str(place(line["site"]))] = {"bytes": line["bytes"], **line["libraries"]}
    return {**{part: account[f"{part}_bytes"] for part in ACCOUNT_PARTS}, "lines": lines}


def lasting_report(vramtrace: Path, trace: Path) -> dict[str, Any]:
    """What no later release may change: the bytes, their lines and owners, and the verdicts."""
    report = json.loads(subprocess.check_output([vramtrace, "report", trace, "--json"]))
    gpus = [
        {
            "pid": process["pid"],
            "complete": process["complete"],
            "name": gpu["name"],
            "context": place(gpu["context"]["site"]),
            "max_tensor_bytes": gpu["max_tensor_bytes"],
            "peak": lasting_account(gpu["peak"]),
            "end": lasting_account(gpu["end"]),
        }
        for process in report["processes"]
        for gpu in process["gpus"]
    ]
    problems = [
        {
            "kind": finding["kind"],
            "cause": finding.get("cause"),
            "line": place(finding["site"]),
            "keeper": finding["keeper"] and finding["keeper"]["path"],
        }
        for finding in report["findings"]
        if finding["severity"] != "note"
    ]
    return {"simulated": report["simulated"], "gpus": gpus, "problems": problems}


def store(vramtrace: Path, trace: Path, folder: Path, disguise: Disguise) -> None:
    expected = lasting_report(vramtrace, trace)
    copy_in_disguise(trace, folder / "trace", disguise)
    if lasting_report(vramtrace, folder / "trace") != expected:
        raise ValueError("the made-up names change its report")
    (folder / "report.json").write_text(json.dumps(expected, indent=1) + "\n")


def unpack(archive: Path, folder: Path) -> None:
    """Only plain files, and none outside the folder."""
    with tarfile.open(archive) as packed:
        for member in packed:
            parts = Path(member.name).parts[1:]
            if member.isfile() and parts and ".." not in parts:
                file = folder.joinpath(*parts)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(packed.extractfile(member).read())


def store_all(unpacked: Path, described: Any, options: argparse.Namespace) -> int:
    disguise, count = Disguise(described["host"], described["folders"]), 0
    for trace in sorted(unpacked.glob("traces/*/*")):
        check = trace.parent.name
        folder = options.folder / f"{check}-{trace.name}"
        if not re.search(options.only, check):
            continue
        if folder.exists():
            print(f"{folder.name}: left as it was")
            continue
        try:
            failed = any(row["result"] == FAILED for row in described["checks"][check])
            if failed and not options.failed_too:
                raise ValueError("its check failed, so its report may be wrong; see --failed-too")
            store(options.vramtrace, trace, folder, disguise)
            count += 1
        except (ValueError, subprocess.CalledProcessError) as reason:
            shutil.rmtree(folder, ignore_errors=True)
            print(f"{folder.name}: left out: {reason}")
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("folder", type=Path, help="such as tests/gpu/stored/h100")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the folders in traces/")
    parser.add_argument("--failed-too", action="store_true", help="once their fault is mended")
    parser.add_argument("--vramtrace", type=Path, default=ROOT / "build/bin/vramtrace")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            unpack(options.archive, Path(scratch))
            described = json.loads(Path(scratch, "results.json").read_text())
        except (OSError, EOFError, tarfile.TarError) as error:
            parser.error(f"{options.archive} is no archive of scripts/test-gpu: {error}")
        if described["simulated"] and STORED in (options.folder / "trace").resolve().parents:
            parser.error("these GPUs were simulated, and tests/gpu/stored is for real ones")
        if not options.vramtrace.is_file():
            parser.error(f"there is no {options.vramtrace}: build it, or see --vramtrace")
        count = store_all(Path(scratch), described, options)
    print(f"Stored {count} traces in {options.folder}")
    return 0 if count else 1


if __name__ == "__main__":
    sys.exit(main())
