"""Runs the one-process PyTorch samples again, changed in ways that must not change a verdict."""

import json
import random
import re
import subprocess
import sys
import unittest
from pathlib import Path

from scratch import TORCH_PYTHON, VRAMTRACE, ScratchTest

SAMPLES = Path(__file__).parents[2] / "samples/pytorch"
MISLEADING = "del x if y.clear() else backward(Parameter((((*+-/@ synchronize cuda.device("


def samples():
    """Yields each sample that needs no other process or module, and its number of GPUs."""
    for path in sorted([*SAMPLES.glob("*.py"), *SAMPLES.glob("healthy/*.py")]):
        source = path.read_text()
        command = re.search(r"^    vramtrace run --simulate (\d) -- python", source, re.M)
        if command and not re.search("multiprocessing|from modules", source):
            yield path, command[1]


def more_steps(source, chance):
    def lengthen(loop):
        return f"{loop[1]}{int(loop[2]) + chance.randint(1, int(loop[2]) // 4 + 1)})"

    return re.sub(r"(for (?:step|request|epoch|update|batch) in range\()(\d+)\)", lengthen, source)


def other_sizes(source):
    def enlarge(size):
        return str(int(size[0]) * 3 // 2)

    return re.sub(r"(?<!range\()\b(256|512|768|1024|2048|4096|8192)\b(?! MiB)", enlarge, source)


def without_docstring(source):
    end = source.index('"""\n\n') + 4
    return "\n" * source[:end].count("\n") + source[end:]


def other_comments(source):
    lines = without_docstring(source).split("\n")
    return "\n".join(f"{line.partition('  # ')[0]}  # {MISLEADING}" for line in lines)


def in_a_function(source, name):
    lines = without_docstring(source).split("\n")[1:]
    return "\n".join([f"def {name}():", *("    " + line for line in lines), f"{name}()\n"])


class Sweep(ScratchTest):
    def sweep(self, change, folder="job", twins=True, flags=(), options=(), rates=True):
        (self.here / folder).mkdir(parents=True)
        jobs = {"1": [], "2": []}
        for path, gpus in samples():
            source, copy = path.read_text(), self.here / folder / path.name
            copy.write_text(change(source))
            if "healthy" not in path.parts:
                jobs[gpus].append(([str(copy)], source))
            if twins:
                jobs[gpus].append(([str(copy), "--fixed"], ""))
        self.assertGreater(len(jobs["1"]), 15)
        for gpus, batch in jobs.items():
            run = self.command(
                *(VRAMTRACE, "run", "--no-report", "--simulate", gpus, "-o", gpus, *flags, "--"),
                *(TORCH_PYTHON, Path(__file__).with_name("fork_jobs.py")),
                *(json.dumps([job for job, _ in batch]), *options),
            )
            for pid, (job, source) in zip(json.loads(run.stdout), batch, strict=True):
                (process,) = (self.here / gpus).glob(f"*-{pid}-*")
                with self.subTest(job=job):
                    self.check(process, job[0], source, rates)

    def check(self, process, path, source, rates):
        marks = {
            kind.split()[0]: (number, kind)
            for number, line in enumerate(source.split("\n"), 1)
            for kind in line.partition("  # blame: ")[2].split(",")
            if kind
        }
        for user_code in ([], ["--user-code", "torch/nn"]):
            report = self.report(process, *user_code)
            self.check_process(report["processes"][0], path)
            found = [one for one in report["findings"] if one["severity"] != "note"]
            self.assertCountEqual([one["kind"] for one in found], marks, found)
            for finding in found:
                line, mark = marks[finding["kind"]]
                self.assertIn((path, line), [(at["file"], at["line"]) for at in finding["stack"]])
                if rates and (rate := re.search(r"by (\d+) MiB", mark)):
                    measured = finding["figures"]["bytes_per_step"] / (int(rate[1]) << 20)
                    self.assertAlmostEqual(measured, 1, delta=0.05)

    def check_process(self, process, path):
        fails = "it exits with 1" in next(SAMPLES.rglob(Path(path).name)).read_text()
        self.assertLessEqual(process["exit_status"], fails)


class TorchSweepOfSteps(Sweep):
    def test_steps_sizes_and_comments(self):
        chance = random.Random(1)
        self.sweep(
            lambda source: other_comments(other_sizes(more_steps(source, chance))), rates=False
        )


class TorchSweepOfNamesOnALoadedMachine(Sweep):
    def test_in_a_function_of_a_library(self):
        neighbour = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        self.addCleanup(neighbour.wait)
        self.addCleanup(neighbour.kill)
        chance = random.Random(2)
        names = ["__init__", "load", "_apply", "save", "step", "from_pretrained", "forward"]
        self.sweep(
            lambda source: in_a_function(more_steps(source, chance), chance.choice(names)),
            folder="site-packages/torch_tools/optim",
        )


class TorchSweepUnderTheSizeCap(Sweep):
    def test_with_every_event_dropped(self):
        self.sweep(str, twins=False, flags=["--max-size", "1MiB"], options=["--flood"])

    def check_process(self, process, path):
        self.assertGreater(process["dropped_events"], 0)


if __name__ == "__main__":
    unittest.main()
