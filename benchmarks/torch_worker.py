"""Reads a workload's name from each line of standard input, runs it, and prints its figure.

With an argument, PyTorch's own recorder runs with that as its `stacks`.
"""

from __future__ import annotations

import gc
import pickle
import sys
import time
from typing import Callable

import torch

DEPTH = 30
DEVICE = torch.device("cuda:0")
LINES = 300
MADE: dict[str, Callable[[torch.Tensor], None]] = {}
exec("def long_model(weight):" + "\n    torch.empty_like(weight)" * LINES, {"torch": torch}, MADE)

mlp = torch.nn.Sequential(
    *(layer for _ in range(8) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU()))
).to(DEVICE)
transformer = torch.nn.TransformerEncoder(
    torch.nn.TransformerEncoderLayer(128, 4, batch_first=True), 6
).to(DEVICE)
optimizers = {model: torch.optim.Adam(model.parameters()) for model in (mlp, transformer)}


def at_depth(depth: int, workload: Callable[[], float]) -> float:
    return at_depth(depth - 1, workload) if depth else workload()


class Tensors(torch.nn.Module):  # type: ignore[misc]
    """Inside a module and at this size, a tensor is recorded with every fact."""

    def forward(self) -> float:
        count, empty = 10_000, torch.empty
        start = time.perf_counter_ns()
        for _ in range(count):
            empty(256, 256, device=DEVICE)
        return (time.perf_counter_ns() - start) / count


def tensors_of_step(last_line: Callable[[torch.Tensor], object]) -> float:
    """Each tensor has a stack of its own, as in a model."""
    steps, weight = 20, torch.ones(8, device=DEVICE)
    start = time.thread_time_ns()
    for _ in range(steps):
        MADE["long_model"](weight)
        last_line(weight)
    return (time.thread_time_ns() - start) / steps / LINES


def longest_pause() -> float:
    """While a million tensors are made and kept, more come and go, and all are freed."""
    gc.disable()
    kept: list[torch.Tensor | None] = [None] * 1_000_000
    longest, last = 0, time.perf_counter_ns()
    for turn in range(7_000_000):
        if turn < 1_000_000:
            kept[turn] = torch.empty(8, device=DEVICE)
        elif turn < 6_000_000:
            torch.empty(8 + turn % 999, device=DEVICE)
        else:
            kept[turn - 6_000_000] = None
        now = time.perf_counter_ns()
        longest, last = max(longest, now - last), now
    return longest


def train(model: torch.nn.Module, shape: torch.Size, steps: int) -> float:
    start = time.perf_counter_ns()
    for _ in range(steps):
        optimizers[model].zero_grad()
        model(torch.ones(shape, device=DEVICE)).square().mean().backward()
        optimizers[model].step()
    torch.cuda.synchronize()
    return (time.perf_counter_ns() - start) / steps


def dump_snapshot() -> float:
    snapshot = torch.cuda.memory._snapshot()
    with open("snapshot.pickle", "wb") as file:
        pickle.dump(snapshot, file)
    # A free is two entries there and one event here.
    return sum(entry["action"] != "free_requested" for entry in snapshot["device_traces"][0])


WORKLOADS: dict[str, Callable[[], float]] = {
    "tensors": Tensors(),
    "mlp": lambda: train(mlp, torch.Size((32, 64)), 100),
    "transformer": lambda: train(transformer, torch.Size((8, 32, 128)), 50),
    "no-eval": lambda: tensors_of_step(lambda weight: weight * 2),
    "eval": lambda: tensors_of_step(lambda weight: eval("weight * 2")),
    "pause": longest_pause,
    "processor-time": time.process_time_ns,
    "snapshot": dump_snapshot,
}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        torch.cuda.memory._record_memory_history(stacks=sys.argv[1], max_entries=1_500_000)
    for line in sys.stdin:
        # The other frames are this file's, the last call of at_depth, and three of a module's call.
        print(at_depth(DEPTH - 5, WORKLOADS[line.strip()]), flush=True)
