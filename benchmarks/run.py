"""Measures vramtrace beside its peers, and prints a table. Start it with scripts/benchmark."""

from __future__ import annotations

import argparse
import contextlib
import glob
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator, Tuple

from harness import Bench, measure, spread

HERE = Path(__file__).resolve().parent
TORCH_WORKER = (sys.executable, HERE / "torch_worker.py")
WARM_ROUNDS = 4

Rows = Iterator[Tuple[str, str, str]]  # The measure, its result, and what it was worked out from.


def built(bench: Bench, path: str) -> Path:
    return bench.vramtrace.parent.parent / path


def overhead(bench: Bench) -> Rows:
    def commands() -> dict[str, list[str]]:
        return {
            "none": bench.plain(*TORCH_WORKER),
            "python": bench.plain(*TORCH_WORKER, "python"),
            "all": bench.plain(*TORCH_WORKER, "all"),
            "default": bench.recorded(*TORCH_WORKER),
            "native": bench.recorded(*TORCH_WORKER, flags=["--no-report", "--native"]),
        }

    turns = [(name, "tensors") for name in ("default", "none", "python", "native", "all")]
    turns += [("default", "eval"), ("default", "no-eval")]
    rounds = bench.interleave(commands, turns)
    for ours, peer, title in (
        ("default", "python", 'Added time a tensor, against `stacks="python"`'),
        ("native", "all", 'The same with `--native`, against `stacks="all"`'),
    ):
        mine, theirs = (
            [r[name, "tensors"] - r["none", "tensors"] for r in rounds] for name in (ours, peer)
        )
        yield ratio_row(title, mine, theirs)
    yield ratio_row(
        "A tensor's time with one `eval()` a step, against the same job without",
        *([r["default", workload] for r in rounds] for workload in ("eval", "no-eval")),
    )


def step(bench: Bench) -> Rows:
    """The writer works in bursts, so each figure is a worker's processor time over all rounds."""
    times: dict[str, list[float]] = {"none": [], "ours": [], "peer": []}
    for _ in range(2 * bench.generations):
        commands = {
            "none": bench.plain(*TORCH_WORKER),
            "ours": bench.recorded(*TORCH_WORKER),
            "peer": bench.plain(*TORCH_WORKER, "python"),
        }
        with contextlib.ExitStack() as stack:
            workers = {
                name: stack.enter_context(bench.worker(argv)) for name, argv in commands.items()
            }
            for name, ask in workers.items():
                for _ in range(WARM_ROUNDS):
                    ask("mlp")
                times[name].append(-ask("processor-time"))
            for _ in range(bench.rounds):
                for ask in random.sample(list(workers.values()), len(workers)):
                    ask("mlp")
            for name, ask in workers.items():
                times[name][-1] += ask("processor-time")
    ours, peer = ([a / b for a, b in zip(times[name], times["none"])] for name in ("ours", "peer"))
    yield (
        "A launch-bound training step, processor time of all threads",
        spread(ours, "x"),
        f"the peer: {spread(peer, 'x')}",
    )


def instructions(bench: Bench) -> Rows:
    """Unlike times, these repeat to a fraction of a percent."""
    counts = []
    for command in (bench.recorded, bench.plain):
        output = bench.scratch / "callgrind"
        counter = ["valgrind", "--log-file=/dev/null", "--tool=callgrind", "--instr-atstart=no"]
        counter.append(f"--callgrind-out-file={output}")
        measure(command(*counter, sys.executable, HERE / "count_steps.py"), {"PYTHONHASHSEED": "0"})
        counts.append(int(output.read_text().rsplit("totals:", 1)[1]))
    yield (
        "A launch-bound training step, instructions of all threads",
        f"{counts[0] / counts[1]:.3f}x",
        f"{counts[0] / 1e6:.0f} against {counts[1] / 1e6:.0f} million for 300 steps",
    )


def ratio_row(title: str, mine: list[float], theirs: list[float]) -> tuple[str, str, str]:
    ratios = [a / b for a, b in zip(mine, theirs)]
    return (
        title,
        spread(ratios, "x"),
        f"{statistics.median(mine):.0f} ns against {statistics.median(theirs):.0f} ns",
    )


def native(bench: Bench) -> Rows:
    worker = built(bench, "benchmarks/native_worker")
    heaptrack = glob.glob("/usr/lib*/heaptrack/libheaptrack_preload.so")
    if not heaptrack:
        raise RuntimeError("heaptrack is not installed: scripts/setup benchmarks installs it")

    def commands() -> dict[str, list[str]]:
        # heaptrack does not start under LD_AUDIT, and malloc needs no GPU.
        peer = ["env", f"LD_PRELOAD={heaptrack[0]}", "DUMP_HEAPTRACK_OUTPUT=heaptrack.raw"]
        return {
            "none": bench.plain(worker),
            "ours": bench.recorded(worker),
            "heaptrack": [*peer, str(worker)],
        }

    pairs = [
        ("ours", "launch"),
        ("ours", "cudaMalloc"),
        ("heaptrack", "malloc"),
        ("ours", "one-thread"),
        ("ours", "every-core"),
    ]
    turns = [turn for name, workload in pairs for turn in ((name, workload), ("none", workload))]
    rounds = bench.interleave(commands, [*turns, ("none", "counter-and-clock")])
    launch, device, host, alone, together = (
        [r[pair] - r["none", pair[1]] for r in rounds] for pair in pairs
    )
    yield ratio_row(
        "Added time a launch, against a counter and a clock read",
        launch,
        [r["none", "counter-and-clock"] for r in rounds],
    )
    yield ratio_row("Added time a `cudaMalloc` and `cudaFree`, against heaptrack", device, host)
    yield ratio_row("Cost an event with a thread on every core, against one", together, alone)


def training_trace(bench: Bench) -> Rows:
    with bench.worker(bench.recorded(*TORCH_WORKER)) as ask:
        for _ in range(20):
            ask("transformer")
    trace = bench.last_trace()
    report = [bench.vramtrace, "report", trace]
    events = json.loads(subprocess.check_output([*map(str, report), "--json"]))["processes"][0][
        "events"
    ]
    size = sum(file.stat().st_size for file in trace.rglob("*") if file.is_file())
    yield (
        "Trace at rest, bytes an event",
        f"{size / events:.2f}",
        f"{events:,} events of a transformer",
    )

    with bench.worker(bench.plain(*TORCH_WORKER, "python")) as ask:
        for _ in range(5):
            ask("transformer")
        peer_events = ask("snapshot")
    peer = [sys.executable, HERE / "sum_snapshot.py", bench.scratch / "snapshot.pickle"]
    rates = [
        (events / measure(report)[0], peer_events / measure(peer)[0]) for _ in range(bench.rounds)
    ]
    mine, theirs = (statistics.median(column) / 1e6 for column in zip(*rates))
    yield (
        "`report`, events a second, against the peer's snapshot",
        spread([a / b for a, b in rates], "x"),
        f"{mine:.2f} against {theirs:.2f} million",
    )


def scale(bench: Bench) -> Rows:
    figures = []
    for steps in (100_000, 1_000_000):
        measure(bench.recorded(built(bench, "tests/bin/long_run"), steps))
        figures.append(
            min(measure([bench.vramtrace, "report", bench.last_trace()]) for _ in range(3))
        )
    (short, _), (long, resident) = figures
    yield "`report` on 100 million events, memory", f"{resident / 2**20:.0f} MiB", ""
    yield (
        "Its time, against 10 million events",
        f"{long / short:.2g}x",
        f"{long:.2g} s against {short:.2g} s",
    )


def stacks(bench: Bench) -> Rows:
    job = built(bench, "tests/bin/many_stacks")
    reports = []
    for count in (2_000, 20_000):
        measure(bench.recorded(job, count, 20))
        reports.append([bench.vramtrace, "report", bench.last_trace()])
    few, many = zip(*([measure(one)[0] for one in reports] for _ in range(bench.rounds)))
    yield (
        "`report` on 20,000 stacks that call `cudaFree`, against 2,000",
        spread([a / b for a, b in zip(many, few)], "x"),
        f"{statistics.median(many):.2g} s against {statistics.median(few):.2g} s",
    )
    # Without the launcher, whose own reading of the trace would count.
    preload = ["env", f"LD_PRELOAD={built(bench, 'lib/libvramtrace.so')}"]
    preload.append(f"VRAMTRACE_OUTPUT={bench.scratch / 'busy'}")
    ours, bare = (measure(bench.plain(*words, job, 70_000, 100))[1] for words in (preload, []))
    yield "The recorder's memory with 70,000 busy stacks", f"{(ours - bare) / 2**20:.0f} MiB", ""


def pause(bench: Bench) -> Rows:
    for blocks, worker in (
        ("tensors", TORCH_WORKER),
        ("blocks of `cudaMalloc`", [built(bench, "benchmarks/native_worker")]),
    ):
        ours: list[float] = []
        bare: list[float] = []
        for _ in range(bench.generations):
            for figures, command in ((ours, bench.recorded), (bare, bench.plain)):
                with bench.worker(command(*worker)) as ask:
                    figures.append(ask("pause") / 1e6)
        yield (
            f"The longest pause of the job's thread, with a million live {blocks}",
            spread(ours, " ms"),
            f"unrecorded: {spread(bare, ' ms')}",
        )


def latency(bench: Bench) -> Rows:
    preload = {"LD_PRELOAD": str(built(bench, "lib/libvramtrace.so"))}
    added = [(measure(["true"], preload)[0] - measure(["true"])[0]) * 1e3 for _ in range(200)]
    yield "Added start-up of a program that never uses CUDA", spread(added, " ms"), ""

    # The shell writes the time as soon as the job, with its leak to report, has exited.
    job = [
        "sh",
        "-c",
        '"$@"; date +%s.%N',
        "sh",
        sys.executable,
        HERE.parent / "samples/pytorch/leaking_loop.py",
    ]
    delays = []
    for _ in range(5):
        command = bench.recorded(*job, flags=["--native"])
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        delays.append(time.time() - float(output.split()[-1]))
    yield (
        "From the job's exit to the report",
        spread(delays, " s"),
        "with `--native`, so with libtorch's symbols",
    )


def census(bench: Bench) -> Rows:
    for title, options in (
        ("A census of 24 layers, AdamW and 4 kept graphs", [0]),
        ("The same beside five million more objects", [5_000_000]),
        ("The same with a tensor that no variable leads to", [5_000_000, "--hidden"]),
    ):
        worker = bench.recorded(sys.executable, HERE / "census_worker.py", *options)
        with bench.worker(worker) as ask:
            pauses = [(ask("census"), ask("collection")) for _ in range(bench.rounds)]
            memory = ask("memory")
        mine, theirs = zip(*pauses)
        yield (
            f"{title}, against `gc.collect()`",
            spread([a / b for a, b in pauses], "x"),
            f"{statistics.median(mine):.0f} ms (at most {max(mine):.0f}) against "
            f"{statistics.median(theirs):.0f} ms; {memory:.0f} MiB",
        )


GROUPS: dict[str, Callable[[Bench], Rows]] = {
    group.__name__: group
    for group in (
        overhead,
        step,
        instructions,
        native,
        training_trace,
        scale,
        stacks,
        pause,
        latency,
        census,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)} (default: all)"
    )
    parser.add_argument("--vramtrace", type=Path, default=HERE.parent / "build/bin/vramtrace")
    parser.add_argument("--real-gpu", action="store_true", help="use the GPU, not the simulator")
    parser.add_argument("--rounds", type=int, default=20, help="for each set of workers")
    parser.add_argument("--generations", type=int, default=3, help="sets of workers")
    options = parser.parse_args()
    for unknown in set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown!r}; choose from {', '.join(GROUPS)}")

    print(f"GPUs: {'real' if options.real_gpu else 'simulated'}. Medians, and quartiles.\n")
    print("| Measure | Result | From |\n|---|---|---|")
    for name in options.groups or GROUPS:
        with tempfile.TemporaryDirectory(prefix="vramtrace-benchmark-") as scratch:
            bench = Bench(
                options.vramtrace.resolve(),
                Path(scratch),
                not options.real_gpu,
                options.rounds,
                options.generations,
            )
            for row in GROUPS[name](bench):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
