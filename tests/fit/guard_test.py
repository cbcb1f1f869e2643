"""A trial sees its own changes to files, and nobody else does."""

import ctypes
import json
import os
import shutil
import sqlite3
import sys
import unittest
from pathlib import Path

from scratch import CACHE, MIB, VRAMTRACE, ScratchTest

HERE = Path(__file__).parent
FIT = (VRAMTRACE, "fit", "--gpus", "t4")


def fingerprint(folder):
    def describe(path):
        status = path.lstat()
        start = None
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(MIB)
        return status.st_ino, status.st_mode, status.st_mtime_ns, status.st_size, start

    return {path: describe(path) for path in [folder, *folder.rglob("*")]}


class FileGuard(ScratchTest):
    def setUp(self):
        super().setUp()
        self.environment["PYTHONUNBUFFERED"] = "1"
        for name in ("model.pt", "log.txt", "kept.txt", "run/a.pt", "run/b.pt", "old/deep/c.pt"):
            (self.here / name).parent.mkdir(parents=True, exist_ok=True)
            (self.here / name).write_text(f"real {name}")
        (self.here / "latest.pt").symlink_to("run/a.pt")
        shutil.copy(self.here / "model.pt", self.here / "other.pt")
        (self.here / "data.bin").touch()
        os.truncate(self.here / "data.bin", 300 * MIB)
        with sqlite3.connect(self.here / "study.db") as study:
            study.execute("create table trials as select 1")
        self.before = fingerprint(self.here)

    def output_of_trial(self, *words, options=()):
        errors = self.command(*FIT, *options, "--", *words, status=2).stderr
        return errors.partition("The job's output ends:\n")[2].strip()

    def test_a_trial_sees_what_a_real_run_sees(self):
        job = (sys.executable, HERE / "changes.py")
        seen = self.output_of_trial(*job)
        self.assertEqual(fingerprint(self.here), self.before)
        self.assertEqual(seen.splitlines(), self.command(*job).stdout.strip().splitlines())

    def test_a_library_that_the_trial_wrote_can_be_loaded(self):
        library = VRAMTRACE.parents[1] / "lib/vramtrace/libunwind.so.8"
        load = "import ctypes, shutil, sys; print(ctypes.CDLL(shutil.copy(*sys.argv[1:])))"
        self.assertIn("<CDLL", self.output_of_trial(sys.executable, "-c", load, library, "."))
        self.assertEqual(fingerprint(self.here), self.before)

    def test_the_kernel_refuses_a_program_that_is_not_hooked(self):
        if ctypes.CDLL(None).syscall(444, 0, 0, 1) < 3:
            self.skipTest("this kernel's Landlock cannot do that")
        script = "echo x > model.pt; rm log.txt; mv run/a.pt run/b.pt; echo x > new.pt"
        self.assertIn("denied", self.output_of_trial("env", "-i", "sh", "-c", script))
        self.assertEqual(fingerprint(self.here), self.before)

    def test_an_allowed_folder_really_changes(self):
        script = "echo x > run/a.pt; echo x > model.pt"
        self.output_of_trial("sh", "-c", script, options=("--allow-writes", "run"))
        self.assertEqual((self.here / "run/a.pt").read_text(), "x\n")
        self.assertEqual((self.here / "model.pt").read_text(), "real model.pt")


class TrainersCheckpoints(ScratchTest):
    def test_no_trial_resumes_from_another_or_rotates_the_real_checkpoints(self):
        real = self.here / "out/checkpoint-900/model.safetensors"
        real.parent.mkdir(parents=True)
        real.write_text("real")
        before = fingerprint(self.here)
        job = (CACHE / "trainers/bin/python", HERE / "trainer.py", "{}")
        result = self.command(*FIT, "--json", "--steps", "4", "--memory", "1GiB", "--", *job)
        self.assertGreater(len(json.loads(result.stdout)["trials"]), 2)
        self.assertEqual(fingerprint(self.here), before)


if __name__ == "__main__":
    unittest.main()
