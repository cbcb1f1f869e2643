"""The archive of scripts/test-gpu, and the stored tests that are made from it."""

import json
import os
import sys
import unittest
from pathlib import Path

import archive
import store
import trace_text
from machine import ROOT
from scratch import BUILD, MIB, VRAMTRACE, ScratchTest


def assert_gives_its_report(test, folder):
    expected = json.loads((folder / "report.json").read_text())
    test.assertEqual(store.lasting_report(VRAMTRACE, folder / "trace"), expected)
    return expected


def all_bytes(folder):
    """The names and contents of the files, with every block decompressed."""
    parts = []
    for file in filter(Path.is_file, folder.rglob("*")):
        data, at = file.read_bytes(), trace_text.HEADER_BYTES
        parts += [bytes(file.relative_to(folder)), data]
        while data.startswith(b"VRAMTRC\n") and at < len(data):
            size = trace_text.BLOCK.unpack_from(data, at)[1]
            at += trace_text.BLOCK.size + size
            parts.append(trace_text.decompress(data[at - size : at]))
    return b"\n".join(parts)


class GpuArchive(ScratchTest):
    def run_checks(self, only):
        binaries = self.here / "a user's files"
        binaries.mkdir()
        for part in ("bin", "lib"):
            (binaries / part).symlink_to(BUILD / part)
        (binaries / "version").write_text("test")
        checks = [sys.executable, ROOT / "tests/gpu/main.py", binaries, "--python", "/bin/false"]
        options = ["--only", only, "--logs", "logs", "--archive", "run.tar.gz"]
        self.command(VRAMTRACE, "simulate", "--gpus", "1", "--", *checks, *options)

    def store(self, folder, *options, status=0):
        tool = [sys.executable, store.__file__, "--vramtrace", VRAMTRACE]
        return self.command(*tool, "run.tar.gz", folder, *options, status=status)

    def test_its_traces_become_tests_that_say_nothing_of_the_machine(self):
        self.run_checks("Direct memory|Two processes")
        store.unpack(self.here / "run.tar.gz", self.here / "unpacked")
        self.assertIn("the other is blamed", (self.here / "unpacked/table.md").read_text())
        self.assertIn("did not fit", (self.here / "unpacked/logs/two-processes.log").read_text())

        self.assertIn("Stored 2 traces", self.store("stored").stdout)
        direct = assert_gives_its_report(self, self.here / "stored/direct-memory-1")
        self.assertEqual(direct["gpus"][0]["end"]["direct"], 360 * MIB)
        (failure,) = assert_gives_its_report(self, self.here / "stored/two-processes-1")["problems"]
        self.assertEqual(failure["cause"], "other-process")
        self.assertIn("# fails", self.command(VRAMTRACE, "report", "stored/two-processes-1").stdout)

        (process,) = self.report("unpacked/traces/direct-memory/1")["processes"]
        before, after = all_bytes(self.here / "unpacked/traces"), all_bytes(self.here / "stored")
        for secret in (f"{ROOT}/tests", process["gpus"][0]["uuid"]):
            self.assertIn(secret.encode(), before)
            self.assertNotIn(secret.encode(), after)
        self.assertNotIn(os.fsencode(self.here), after)
        self.assertNotIn(b"vramtrace-scratch-", after)
        (process,) = self.report("stored/direct-memory-1/trace")["processes"]
        self.assertEqual(process["host"], "node1")
        self.assertEqual(len(list(self.here.glob("stored/*/trace/node1-*"))), 3)

        refused = self.store(store.STORED / "simulated", status=2)
        self.assertIn("these GPUs were simulated", refused.stderr)
        self.assertFalse((store.STORED / "simulated").exists())

    def test_a_failed_checks_trace_is_stored_only_on_request(self):
        self.run_checks("Direct memory")
        (results,) = self.here.glob("logs/*/")
        described = results / "results.json"
        described.write_text(described.read_text().replace('"ok"', '"FAILED"', 1))
        archive.write(results, [described, results / "traces"], self.here / "run.tar.gz")
        self.assertIn("its check failed", self.store("stored", status=1).stdout)
        self.assertIn("Stored 1 traces", self.store("stored", "--failed-too").stdout)

    def test_made_up_names(self):
        folders = {"vramtrace": "/home/ann/my work/vt", "home": "/home/ann"}
        disguise = store.Disguise("gpu7.example.com", folders)
        for text, expected in (
            ("/home/ann/my work/vt/samples/a.py", "/vramtrace/samples/a.py"),
            ("/home/ann/e/lib/python3.12/site-packages/torch/a.py",
             "/opt/env1/lib/python3.12/site-packages/torch/a.py"),
            ("cannot map /home/ann/secret/ring (full)", "cannot map /folder2/ring (full)"),
            ("--master=gpu7.example.com:1234", "--master=node1:1234"),
            ("/home/ann", "/home"),
            ("/usr/lib/x86_64-linux-gnu/libcuda.so.1", "/usr/lib/x86_64-linux-gnu/libcuda.so.1"),
            ("operator/(a/b/c)", "operator/(a/b/c)"),
        ):  # fmt: skip
            self.assertEqual(disguise.text(text), expected)

    def test_what_does_not_fit_is_named_and_the_rest_is_kept(self):
        sizes = {"first": 30_000, "too-large": 80_000, "last": 30_000}
        for name, size in sizes.items():
            (self.here / name).write_bytes(os.urandom(size))
        (self.here / "long.log").write_bytes(b"start" + bytes(MIB) + b"end")
        file, items = self.here / "run.tar.gz", [self.here / name for name in (*sizes, "long.log")]
        self.assertEqual(archive.write(self.here, items, file, most_bytes=100_000), ["too-large"])
        self.assertLess(file.stat().st_size, 100_000)

        self.command("tar", "-xzf", file)
        unpacked = self.here / archive.TOP
        self.assertEqual((unpacked / "last").read_bytes(), (self.here / "last").read_bytes())
        self.assertEqual((unpacked / "left-out.txt").read_text(), "too-large\n")
        log = (unpacked / "long.log").read_bytes()
        self.assertEqual((log[:5], log[-3:], len(log) < MIB // 2), (b"start", b"end", True))


class RealTraces(unittest.TestCase):
    def test_each_gives_its_report(self):
        reports = sorted(store.STORED.rglob("report.json"))
        if not reports:
            self.skipTest("no run on a GPU has been stored")
        for report in reports:
            with self.subTest(str(report.parent.relative_to(store.STORED))):
                self.assertFalse(assert_gives_its_report(self, report.parent)["simulated"])


if __name__ == "__main__":
    unittest.main()
