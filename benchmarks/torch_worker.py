"""Reads a workload's name from each line of standard input, runs it, and prints its figure.

With an argument, PyTorch's own recorder runs with that as its `stacks`.
"""

import pickle
import sys
import time
from typing import Callable, Dict

import torch

DEPTH = 30
DEVICE = torch.device("cuda:0")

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


WORKLOADS: Dict[str, Callable[[], float]] = {
    "tensors": Tensors(),
    "mlp": lambda: train(mlp, torch.Size((32, 64)), 100),
    "transformer": lambda: train(transformer, torch.Size((8, 32, 128)), 50),
    "snapshot": dump_snapshot,
}

if len(sys.argv) > 1:
    torch.cuda.memory._record_memory_history(stacks=sys.argv[1], max_entries=1_500_000)
for line in sys.stdin:
    # The other frames are this file's, the last call of at_depth, and three of a module's call.
    print(at_depth(DEPTH - 5, WORKLOADS[line.strip()]), flush=True)
