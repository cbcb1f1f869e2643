"""The table in docs/fit.md: figures that others measured on GPUs, and the simulator's."""

import json
import re
import statistics
import unittest
from pathlib import Path
from typing import NamedTuple

from scratch import CACHE, VRAMTRACE, ScratchTest

HERE = Path(__file__).parent
PAGE = (HERE.parents[1] / "docs/fit.md").read_text()
COMPILED = ("book_gpt 8", "book_gpt 9", "book_gpt 10")


class Row(NamedTuple):
    gpu: str
    is_recent: bool
    script: str
    published: float
    simulated: float
    error: float
    cause: str


def read_table():
    rows = []
    for line in PAGE.split("| Cause of a miss |\n")[1].split("\n\n")[0].splitlines()[1:]:
        _, machine, script, *figures, cause = (cell.strip(" `*%") for cell in line.split("|")[1:-1])
        if machine:
            gpu, version = machine.replace("Not named", "A100").split(", ")
        is_recent = [int(part) for part in re.findall(r"^2\.(\d+)", version)] >= [6]
        rows.append(Row(gpu, is_recent, script, *map(float, figures), cause))
    return rows


ROWS = read_table()


class Figures(ScratchTest):
    def reproduce(self, environment, rows):
        self.assertTrue(rows)
        for gpu in {row.gpu for row in rows}:
            own = [row for row in rows if row.gpu == gpu]
            job = [CACHE / environment / "bin/python", HERE / "figures.py"]
            job += [row.script for row in own]
            result = self.command(
                VRAMTRACE, "simulate", "--gpus", gpu, "--", *job, TMPDIR=self.here
            )
            figures = json.loads(result.stdout.splitlines()[-1])
            for row in own:
                with self.subTest(row.script):
                    self.assertAlmostEqual(figures[row.script] / row.simulated, 1, delta=0.001)


class PublishedFigures(Figures):
    def test_the_errors_are_small_or_explained(self):
        for row in ROWS:
            self.assertAlmostEqual((row.simulated / row.published - 1) * 100, row.error, delta=0.01)
            self.assertTrue(row.error > -3 or row.cause, row)
        median = statistics.median(abs(row.error) for row in ROWS if row.is_recent)
        self.assertLess(median, 1)
        stated = re.search(r"the median error of the 16 figures is ([\d.]+)%", PAGE)[1]
        self.assertAlmostEqual(median, float(stated), delta=0.01)

    def test_plain_pytorch(self):
        rows = [row for row in ROWS if row.script not in COMPILED]
        self.reproduce("torch-cu13", [row for row in rows if "library" not in row.script])


class PublishedCompiledFigures(Figures):
    def test_compiled(self):
        self.reproduce("torch-cu13", [row for row in ROWS if row.script in COMPILED])


class PublishedModelFigures(Figures):
    def test_libraries(self):
        self.reproduce("trainers", [row for row in ROWS if "library" in row.script])


if __name__ == "__main__":
    unittest.main()
