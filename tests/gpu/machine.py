"""What the checks share: the machine, ways to run a job on it, and the form of a result."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PROBES = ROOT / "tests/gpu/probes"
SIMULATED = "VRAMTRACE_SIM_MEMORY" in os.environ
MIB = 1 << 20
OUT_OF_TIME = "not run: out of time; see --time-limit"

OK, FAILED, NOTED, SKIPPED = "ok", "FAILED", "noted", "skipped"


class Row(NamedTuple):
    check: str
    result: str
    detail: str = ""


def verdict(check: str, holds: bool, detail: str) -> Row:
    return Row(check, OK if holds else FAILED, detail)


def equal(check: str, ours: int, theirs: int) -> Row:
    return verdict(check, ours == theirs, f"{ours:,} against {theirs:,} bytes")


def mib(size: float | None) -> str:
    return "unknown" if size is None else f"{size / MIB:.6g} MiB"


class Skip(Exception):
    """The machine lacks what the check needs."""


class Failure(Exception):
    pass


class WrongStatus(Failure):
    pass


class Stage(enum.IntEnum):
    """When a check runs, the most valuable first. In a stage, those that run alone come first."""

    BASICS = enum.auto()  # If these fail, little else in a report can be trusted.
    FAILURES = enum.auto()
    MEASUREMENTS = enum.auto()
    DETAILS = enum.auto()
    SAMPLES = enum.auto()
    COST = enum.auto()
    LAST = enum.auto()


@dataclasses.dataclass
class Check:
    name: str
    run: Callable[[Runner], Iterable[Row]]
    stage: Stage = Stage.BASICS
    alone: bool = False  # It fills the GPU, or reads figures that other processes would disturb.


@dataclasses.dataclass
class Machine:
    binaries: Path
    scratch: Path
    results: Path  # All that goes into the archive.
    deadline: float
    patience: float  # The most seconds for one command, so that a hang leaves time for the rest.
    python: str | None = None  # One with PyTorch.
    gpus: list[str] = dataclasses.field(default_factory=list)  # As CUDA_VISIBLE_DEVICES has them.
    gpu_bytes: int = 0
    architecture: str = ""
    cuda: int = 0
    simulated: bool = SIMULATED
    figures: list[Any] = dataclasses.field(default_factory=list)  # What has been measured.

    @property
    def vramtrace(self) -> Path:
        return self.binaries / "bin/vramtrace"

    def torch_python(self) -> str:
        if self.python is None:
            raise Skip("no Python on the PATH has PyTorch for CUDA; see --python")
        return self.python

    def runtime(self, major: int) -> Path:
        if self.cuda < major * 1000:
            raise Skip(f"the driver is too old for CUDA {major}")
        return self.binaries / f"runtimes/libcudart.so.{major}"

    def simulator_with(self, **settings: int) -> dict[str, str]:
        """The variables of a simulated GPU of its own, with these settings. None on hardware."""
        if not self.simulated:
            return {}
        variables = {f"VRAMTRACE_SIM_{name.upper()}": str(settings[name]) for name in settings}
        return {**variables, "VRAMTRACE_SIM_STATE": tempfile.mkdtemp(dir=self.scratch)}


def folder_name(check: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", check.lower()).strip("-")


class Runner:
    """Runs the commands of one check, and keeps their output and their traces."""

    def __init__(self, machine: Machine, name: str) -> None:
        self.machine = machine
        self.log = machine.results / "logs" / f"{folder_name(name)}.log"
        self.traces = machine.results / "traces" / folder_name(name)
        self.trace = self.traces  # The latest.

    def note(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8") as log:
            log.write(text + "\n")

    def wait(self, process: subprocess.Popen[bytes]) -> int | None:
        """The deadline is read again and again, since a signal brings it forward."""
        limit = time.monotonic() + self.machine.patience
        while time.monotonic() < min(limit, self.machine.deadline):
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(0.2)
        return None

    def run(
        self, *command: object, variables: Mapping[str, str] | None = None, status: int | None = 0
    ) -> str:
        """Returns both streams. A file takes them, since an orphan would keep a pipe open."""
        start = time.monotonic()
        if start >= self.machine.deadline:
            raise Failure(OUT_OF_TIME)
        words = [str(word) for word in command]
        settings = [f"{name}={value}" for name, value in (variables or {}).items()]
        self.note("$ " + " ".join(settings + words))
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stream:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                cwd=self.machine.scratch,
                env={**os.environ, **(variables or {})},
                start_new_session=True,
            )
            try:
                actual = self.wait(process)
            finally:
                # What it left behind would hold the GPU during later checks.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            stream.seek(0)
            output = stream.read()
        self.note(output)
        if actual is None:
            raise Failure(f"stopped after {time.monotonic() - start:.0f} s")
        if status is not None and actual != status:
            raise WrongStatus(f"exit status {actual}: {last_words(output)}")
        return output

    def ask(self, *command: object, variables: Mapping[str, str] | None = None) -> list[Any]:
        return answers_in(self.run(*command, variables=variables))

    def record(
        self,
        *command: object,
        flags: Iterable[str] = (),
        variables: Mapping[str, str] | None = None,
        status: int = 0,
    ) -> tuple[list[Any], Any]:
        """A probe's answers under the recorder, and the report."""
        self.traces.mkdir(parents=True, exist_ok=True)
        self.trace = self.traces / str(len(os.listdir(self.traces)) + 1)
        launcher = [self.machine.vramtrace, "run", "-o", self.trace, "--no-report", *flags, "--"]
        try:
            output = self.run(*launcher, *command, variables=variables, status=status)
        except WrongStatus as failure:
            # Whether the recorder did the harm is the first thing that anybody would ask.
            try:
                self.run(*command, variables=variables, status=status)
            except WrongStatus:
                raise Failure(f"with or without the recorder, {failure}") from None
            raise Failure(f"ONLY UNDER THE RECORDER, {failure}") from None
        self.run(self.machine.vramtrace, "report", self.trace)  # For whoever reads the log.
        return answers_in(output), json.loads(self.read("report", "--json"))

    def read(self, command: str, *options: str) -> str:
        """What vramtrace prints about the latest trace. It would swamp the log."""
        with tempfile.NamedTemporaryFile("r", encoding="utf-8", dir=self.machine.scratch) as file:
            words = [self.machine.vramtrace, command, self.trace, *options]
            self.run("/bin/sh", "-c", 'exec "$@" >"$0"', file.name, *words)
            return file.read()


def last_words(output: str) -> str:
    """Python's last exception, whose message may go on for lines, or else the last line."""
    exceptions = re.findall(r"^(?:\[rank\d+\]: )?[\w.]*(?:Error|Failed)\b.*", output, re.M)
    return (exceptions or output.strip().splitlines() or [""])[-1]


def answers_in(output: str) -> list[Any]:
    answers = [json.loads(line[8:]) for line in output.splitlines() if line.startswith("answer: ")]
    if not answers:
        raise Failure("the probe gave no answer")
    return answers


def fact(question: str, *arguments: object) -> list[object]:
    return [sys.executable, PROBES / "facts.py", question, *arguments]


def only_gpu(report: Any) -> Any:
    gpus = [gpu for process in report["processes"] for gpu in process["gpus"]]
    if len(gpus) != 1:
        raise Failure(f"the report has {len(gpus)} contexts, not 1: {report['warnings']}")
    return gpus[0]


def problems(report: Any) -> list[Any]:
    return [finding for finding in report["findings"] if finding["severity"] != "note"]


def source_of(blamed: Any) -> str:
    """The line that a finding, a keeper or an account's row names."""
    return blamed["site"]["source"] if blamed["site"] else ""


def direct_bytes_by_library(account: Any, source: str = "") -> collections.Counter[str]:
    """Over the lines that contain `source`."""
    owned: collections.Counter[str] = collections.Counter()
    for line in account["sites"]:
        if source in source_of(line):
            owned.update(line["libraries"])
    return owned
