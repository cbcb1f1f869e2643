"""Runs the variants of a workload in turns, so that they share the machine's moods."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import random
import statistics
import subprocess
import time
from pathlib import Path
from typing import Callable, Iterator, Mapping, Sequence


@dataclasses.dataclass
class Bench:
    vramtrace: Path
    scratch: Path
    simulate: bool
    rounds: int
    generations: int  # Of worker processes: two of one program can differ by several percent.
    traces: int = 0

    def plain(self, *command: object) -> list[str]:
        # Kernels take no time, so every loop is bound by its launches.
        simulator = [self.vramtrace, "simulate", "--gpus", 1, "--kernel-time", "0us", "--"]
        # Its work on values would slow the bare job, and so flatter the ratios.
        simulator += ["env", "VRAMTRACE_SIM_NO_VALUES=1"]
        return [str(word) for word in [*(simulator if self.simulate else []), *command]]

    def recorded(self, *command: object, flags: Sequence[str] = ("--no-report",)) -> list[str]:
        self.traces += 1
        return self.plain(self.vramtrace, "run", "-o", self.last_trace(), *flags, "--", *command)

    def last_trace(self) -> Path:
        return self.scratch / f"trace-{self.traces}"

    @contextlib.contextmanager
    def worker(self, command: Sequence[str]) -> Iterator[Callable[[str], float]]:
        """Gives a function that runs one workload in a live worker."""
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=self.scratch
        ) as process:

            def ask(workload: str) -> float:
                assert process.stdin and process.stdout
                print(workload, file=process.stdin, flush=True)
                answer = process.stdout.readline()
                if not answer:
                    raise RuntimeError(f"{' '.join(command)} ended during {workload}")
                return float(answer)

            yield ask

    def interleave(
        self, commands: Callable[[], Mapping[str, Sequence[str]]], turns: Sequence[tuple[str, str]]
    ) -> list[dict[tuple[str, str], float]]:
        """Each round has a figure for each turn, which is a worker's name and a workload."""
        rounds = []
        shuffler = random.Random(0)
        for _ in range(self.generations):
            with contextlib.ExitStack() as stack:
                ask = {
                    name: stack.enter_context(self.worker(argv))
                    for name, argv in commands().items()
                }
                for number in range(self.rounds + 1):
                    # In a fixed order, some worker would always find the caches as it left them.
                    order = shuffler.sample(turns, len(turns))
                    figures = {(name, workload): ask[name](workload) for name, workload in order}
                    if number > 0:  # The first warms up.
                        rounds.append(figures)
        return rounds


def measure(
    command: Sequence[object], variables: Mapping[str, str] | None = None
) -> tuple[float, int]:
    """The seconds that a command takes, and its peak of resident bytes."""
    argv = [str(word) for word in command]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    environment = {**os.environ, **(variables or {})}
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(argv[0], argv, environment, file_actions=quiet), 0)
    if status != 0:
        raise RuntimeError(f"{' '.join(argv)} failed")
    return time.perf_counter() - start, usage.ru_maxrss << 10


def spread(values: Sequence[float], unit: str = "") -> str:
    """The median, and the quartiles in brackets."""
    if len(values) < 2:
        return f"{values[0]:.3g}{unit}"
    low, median, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{median:.3g}{unit} ({low:.3g} to {high:.3g})"
