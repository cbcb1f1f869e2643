"""A recorded job starts, forks and ends as it does unrecorded."""

import os
import shutil
import signal
import subprocess
import sys
import unittest
from pathlib import Path

from jobs import HEALTHY, JobTest
from scratch import BUILD, VRAMTRACE, skip_under_conda_without


class EndOfTheLauncher(JobTest):
    def test_it_dies_by_the_signal_that_killed_the_job_and_reports_first(self):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV):
            ending = f"from signal import *; signal(SIGINT, SIG_DFL); raise_signal({number})"
            job = self.script("job.py", HEALTHY + "\n" + ending)
            result = self.record(job, trace=f"trace-{number}", status=-number)
            self.assertIn("Peak on GPU 0", result.stderr)
            self.command(VRAMTRACE, "simulate", "--", *job, status=-number)

    def test_an_exit_with_130_stays_one(self):
        self.record(["sh", "-c", "exit 130"], status=130)

    def test_ctrl_c_stops_a_loop_of_the_shell(self):
        loop = 'for rate in 1 2; do "$0" run -- sh -c "echo $rate; exec sleep 20"; done'
        shell = self.start(
            ["bash", "-c", loop, VRAMTRACE],
            stdout=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.assertEqual(shell.stdout.readline(), "1\n")
        os.killpg(shell.pid, signal.SIGINT)
        self.assertEqual(shell.stdout.read(), "")
        self.assertEqual(shell.wait(), -signal.SIGINT)

    def test_a_killed_launcher_leaves_no_job(self):
        job = ["sh", "-c", "echo $$; exec sleep 100"]
        launcher = self.start([VRAMTRACE, "run", "--", *job], stdout=subprocess.PIPE)
        status = Path("/proc", launcher.stdout.readline().strip(), "stat")

        def has_ended():
            try:
                return status.read_text().split()[2] == "Z"
            except OSError:
                return True

        self.assertFalse(has_ended())
        launcher.kill()
        self.wait_until(has_ended)


class ChildTest(JobTest):
    def build(self, *compiler, extra=""):
        source = '#include <stdio.h>\nint main() { printf("%d\\n", getc(stdin)); }\n'
        (self.here / "child.c").write_text(source + extra)
        self.command(*compiler, "child.c", "-o", "child")

    def assert_it_runs(self, script="./child"):
        self.assertEqual(self.command(VRAMTRACE, "run", "--", "sh", "-c", script).stdout, "-1\n")

    def assert_it_runs_without_the_launcher(self):
        result = self.command("./child", LD_PRELOAD=str(BUILD / "lib/libvramtrace.so"))
        self.assertEqual((result.stdout, result.stderr), ("-1\n", ""))


@skip_under_conda_without(shutil.which("musl-gcc"), "musl-tools")
class MuslChildren(ChildTest):
    def test_musl(self):
        self.build("musl-gcc")
        self.assert_it_runs()
        self.assert_it_runs_without_the_launcher()


class ForeignChildren(ChildTest):
    def test_address_sanitizer(self):
        self.build("gcc", "-fsanitize=address")
        self.assert_it_runs("ASAN_OPTIONS=detect_leaks=0 ./child")
        self.assert_it_runs_without_the_launcher()

    def test_address_sanitizer_with_defaults_of_its_own(self):
        extra = 'const char* __asan_default_options() { return "detect_leaks=0"; }'
        self.build("gcc", "-fsanitize=address", extra=extra)
        self.assert_it_runs()

    def test_glibc_finds_none_of_the_decoys(self):
        script = """if True:
            import ctypes
            for name in "stdin", "__libc_start_main":
                found = ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(None), name))
                for line in open("/proc/self/maps"):
                    begin, end = (int(word, 16) for word in line.split()[0].split("-"))
                    if begin <= found < end:
                        print("/" in line and "libvramtrace" not in line)
        """
        result = self.command(VRAMTRACE, "run", "--", sys.executable, "-c", script)
        self.assertEqual(result.stdout, "True\n" * 2)


class Workers(JobTest):
    def test_those_that_end_at_once_leave_a_few_kilobytes(self):
        job = """
            import os
            for status in range(5):
                if os.fork() == 0:
                    take((status + 1) << 20)
                    os._exit(status)
                os.wait()
        """
        self.record(self.script("job.py", job))
        for folder in self.folders():
            self.assertLess(sum(file.stat().st_size for file in folder.iterdir()), 8192)
        seen = [
            (one["complete"], one["exit_status"], one["gpus"][0]["end"]["direct_bytes"] >> 20)
            for one in self.report("trace")["processes"]
        ]
        self.assertEqual(seen, [(True, status, status + 1) for status in range(5)])

    def test_and_so_do_those_that_are_killed(self):
        job = """
            import os
            if os.fork() == 0:
                for _ in range(10): take()
                os.kill(os.getpid(), 15)
            os.wait()
        """
        self.record(self.script("job.py", job))
        self.assertLess((self.folders()[0] / "ring").stat().st_size, 40_000)
        report = self.report("trace")
        self.assertEqual(report["processes"][0]["gpus"][0]["end"]["direct_bytes"], 40 << 20)
        self.assertTrue(
            self.command(VRAMTRACE, "check", "trace", "--fail-on", "none").stdout.endswith(
                "check passed\n"
            )
        )

        with (self.folders()[0] / "ring").open("r+b") as ring:
            ring.seek(4096)
            ring.write(bytes(4096))
        self.assertEqual(self.report("trace")["gaps"], ["the trace is damaged"])


class TypedBack(JobTest):
    def test_the_hint_can_be_pasted(self):
        job = self.script("job.py", HEALTHY)
        for name in ("my trace", "it's $HOME", "./-dash", "tab\there", "trace*é"):
            hint = self.record(job, trace=name).stderr.splitlines()[-1].split(": ", 1)[1]
            path = f"{VRAMTRACE.parent}:{os.environ['PATH']}"
            self.assertIn("in 1 process", self.command("bash", "-c", hint, PATH=path).stdout)

    def test_days_are_a_unit(self):
        self.record(self.script("job.py", HEALTHY))
        for time in ("3 days", "3d", "1 day"):
            result = self.command(VRAMTRACE, "report", "trace", "--at", time, status=2)
            self.assertIn("the job lasted", result.stderr)
        self.assertIn(
            "At 0.000864 s", self.command(VRAMTRACE, "report", "trace", "--at", "1e-8d").stdout
        )

    def test_an_archive_must_be_unpacked(self):
        self.record(self.script("job.py", HEALTHY))
        for kind in ("gztar", "zip"):
            archive = shutil.make_archive(self.here / "packed", kind, self.here / "trace")
            result = self.command(VRAMTRACE, "report", archive, status=2)
            self.assertIn("unpack it first", result.stderr)


if __name__ == "__main__":
    unittest.main(verbosity=2)
