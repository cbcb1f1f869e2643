"""The report, the progress bar, top and --help, as a terminal shows them."""

import contextlib
import fcntl
import os
import pty
import re
import shlex
import struct
import subprocess
import termios
import time
import unicodedata
import unittest
from pathlib import Path

from scratch import BUILD, VRAMTRACE, ScratchTest

JOB = BUILD / "tests/bin/terminal_job"
STYLE = re.compile(r"\x1b\[[0-9;]*m")


def width_of(line):
    return sum(2 if unicodedata.east_asian_width(one) in "WF" else 1 for one in line)


class TerminalReport(ScratchTest):
    def on_terminal(self, *words, columns=80, **variables):
        child, screen = pty.fork()
        if child == 0:
            fcntl.ioctl(1, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
            os.chdir(self.here)
            os.execve(VRAMTRACE, [VRAMTRACE, *words], self.environment | variables)
        shown = b""
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO.
            while more := os.read(screen, 65536):
                shown += more
        os.close(screen)
        self.assertEqual(os.waitpid(child, 0)[1], 0, shown)
        return shown.decode().replace("\r\n", "\n")

    def test_colour_only_on_a_terminal_and_never_under_no_color(self):
        trace = self.trace("ranks")
        coloured = self.on_terminal("report", trace)
        self.assertIn("\x1b[1;31merror\x1b[0m", coloured)
        # On a busy machine even this much work gets a progress bar.
        plain = STYLE.sub("", coloured).split("\x1b[K")[-1]
        self.assertEqual(self.on_terminal("report", trace, NO_COLOR="1").split("\x1b[K")[-1], plain)
        self.assertEqual(self.on_terminal("report", trace, TERM="dumb"), plain)
        piped = self.command(VRAMTRACE, "report", trace, COLUMNS="80")
        self.assertEqual((piped.stdout, piped.stderr), (plain, ""))

    def test_fits_the_width_and_keeps_places_whole(self):
        (self.here / "a").mkdir()
        source = "x = '" + "\u8bad\u7ec3" * 40 + "'"
        (self.here / "a/job.py").write_text(
            "import ctypes\ncuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0)\n"
            "context = ctypes.c_void_p(); cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)\n"
            "cuda.cuCtxSetCurrent(context); block = ctypes.byref(ctypes.c_uint64())\n"
            f"cuda.cuMemAlloc_v2(block, 2 << 20); {source}\n"
            + "\n" * 5
            + "cuda.cuMemAlloc_v2(block, 1 << 20)\n"
        )
        self.command(VRAMTRACE, "run", "--simulate", "1", "-o", "t", "--", "python3", "a/job.py")
        for columns in (40, 60, 80, 120):
            text = self.command(VRAMTRACE, "report", "t", COLUMNS=str(columns)).stdout
            self.assertLessEqual(max(map(width_of, text.splitlines())), columns, text)
            self.assertRegex(text, r" a/job.py:5\s")
        self.assertEqual(
            len({line.find("cuda.cuMem") for line in text.splitlines() if " x  " in line}), 1
        )
        self.assertLessEqual(text.count("\n"), 24)
        self.assertIn(source, self.command(VRAMTRACE, "report", "t").stdout)

        (self.here / "b").mkdir()
        beside = self.command("sh", "-c", 'cd b && "$0" report ../t', VRAMTRACE).stdout
        self.assertIn(" ../a/job.py:5 ", beside)

    def test_diff_fits_the_width_and_has_colour(self):
        traces = (self.trace("ranks"), self.trace("odd"))
        coloured = self.on_terminal("diff", *traces, columns=50).split("\x1b[K")[-1]
        self.assertRegex(coloured, r"\x1b\[1;3[23]m[+-]\d")
        plain = STYLE.sub("", coloured)
        self.assertEqual(self.command(VRAMTRACE, "diff", *traces, COLUMNS="50").stdout, plain)
        self.assertLessEqual(max(map(width_of, plain.splitlines())), 50, plain)

    def test_names_cannot_move_the_cursor(self):
        for words in (("report",), ("top", "--once")):
            text = self.on_terminal(*words, self.trace("odd"), NO_COLOR="1").split("\x1b[K")[-1]
            self.assertNotRegex(text, r"[\x00-\x09\x0b-\x1f]")
        self.assertIn("\ufffd[31mred:2", text)

    def test_long_work_gets_a_bar_that_is_then_erased(self):
        # The export waits at the pipe for as long as the reader lets it.
        os.mkfifo(self.here / "pipe")
        words = ("export", self.trace("ranks"), "--format", "csv", "-o", "pipe")
        late_reader = ["sh", "-c", "sleep 2; cat pipe >/dev/null"]
        for _ in range(5):  # A busy machine may start the export later than the reader.
            with subprocess.Popen(late_reader, cwd=self.here):
                text = self.on_terminal(*words)
            if "writing" in text:
                break
        self.assertRegex(text, r"\rvramtrace: writing +\d+% \[[#-]{30}\]\x1b\[K")
        self.assertTrue(text.endswith("\r\x1b[K"), text)
        with subprocess.Popen(late_reader, cwd=self.here):
            self.assertEqual(self.command(VRAMTRACE, *words).stderr, "")


class TerminalTop(ScratchTest):
    def tmux(self, *words):
        return self.command("tmux", "-S", self.here / "socket", "-f", "/dev/null", *words).stdout

    def open_shell(self, columns, rows):
        self.tmux("new-session", "-d", "-x", str(columns), "-y", str(rows), "env PS1=ready: sh")
        self.addCleanup(self.tmux, "kill-server")
        self.screen_with("ready:")

    def screen_with(self, pattern):
        end = time.monotonic() + 120
        while not re.search(pattern, screen := self.tmux("capture-pane", "-p")):
            self.assertLess(time.monotonic(), end, screen)
            time.sleep(0.1)
        return screen

    def start_top(self, trace):
        top = f"{shlex.quote(str(VRAMTRACE))} top {trace} --interval 0.1"
        self.tmux("send-keys", top, "Enter")

    def test_follows_a_running_job(self):
        (self.here / "t").mkdir()
        run = (VRAMTRACE, "run", "--simulate", "1", "--no-report", "-o", "t", "--", JOB)
        with subprocess.Popen(run, cwd=self.here, stdin=subprocess.PIPE, bufsize=0) as job:
            while not (self.here / "t/run-id").exists() and job.poll() is None:
                time.sleep(0.05)
            self.open_shell(140, 24)
            self.start_top("t")
            self.screen_with("no process of this job has used a GPU so far")
            job.stdin.write(b"\n")
            self.screen_with(r"100 MiB +1 block +\S*job.cpp:9 +if \(read")
            job.stdin.write(b"\n\n")
            self.screen_with(r"(?s)643 MiB +running.*300 MiB +3 blocks")
        self.screen_with("exit 0")

    def test_fits_a_resized_window_and_gives_the_terminal_back(self):
        trace = self.trace("ranks")
        self.open_shell(80, 30)
        for key in ("q", "C-c", "C-z"):
            self.start_top(trace)
            self.screen_with("Stray context on GPU 0")
            if key == "q":
                self.tmux("resize-window", "-x", "50", "-y", "19")
                lines = self.screen_with(r"and \d+ more").splitlines()
                self.assertTrue(lines[0].startswith("vramtrace: 1 problem"), lines)
                self.assertIn("q quits", lines[18])
            self.tmux("send-keys", key)
            self.screen_with("ready:")
            self.assertEqual(self.tmux("display", "-p", "#{alternate_on}#{cursor_flag}"), "01\n")
            terminal = self.tmux("display", "-p", "#{pane_tty}").strip()
            self.assertRegex(
                self.command("stty", "-a", "-F", terminal).stdout, r"\sicanon.*\secho "
            )
        self.tmux("send-keys", "fg", "Enter")
        self.screen_with("q quits")

    def test_prints_once_without_a_terminal_from_the_newest_checkpoint(self):
        whole = self.command(VRAMTRACE, "top", self.trace("ranks")).stdout
        self.assertRegex(whole, r"\n +0 +894 MiB +- +16.0 GiB")
        self.assertRegex(whole, r"\n +1 +101 +1 +551 MiB +10.0 MiB +190 MiB +8.0 MiB +343 MiB")
        self.assertRegex(whole, r"\n0-1 +20.0 MiB +2 blocks +/job/train.py:2\n")
        self.assertRegex(whole, r"error  Stray context on GPU 0.*\n  /job/train.py:9\n")
        # It would warn of this segment if it read it. A newer one is only just being written.
        (self.here / "ranks/101/events-1").write_text("not read")
        self.assertEqual(self.command(VRAMTRACE, "top", "ranks").stdout, whole)
        (self.here / "ranks/101/events-3").touch()
        self.assertRegex(self.command(VRAMTRACE, "top", "ranks").stdout, r"101 +1 +551 MiB")

    def test_bad_input(self):
        self.assertIn("does not exist", self.command(VRAMTRACE, "top", "no", status=2).stderr)
        hasty = self.command(VRAMTRACE, "top", "no", "--interval", "0", status=2)
        self.assertIn("the least is 100ms", hasty.stderr)


class TerminalHelp(ScratchTest):
    def test_every_command_has_examples_and_is_in_the_manual(self):
        manual = (Path(__file__).parents[2] / "docs/commands.md").read_text()
        overview = self.command(VRAMTRACE, "--help").stdout
        commands = re.findall(r"^  (\w+)  ", overview.lower().split("subcommands:")[1], re.M)
        self.assertLessEqual({"run", "report", "top", "export"}, set(commands))
        for command in commands:
            text = self.command(VRAMTRACE, command, "--help").stdout
            self.assertRegex(text, rf"Examples:\s+vramtrace {command}\b")
            self.assertIn(f"\n## {command}\n", manual)
            for flag in re.findall(r"--[a-z-]+", text.split("Examples:")[0]):
                self.assertIn(flag, manual)

    def test_version(self):
        self.assertRegex(
            self.command(VRAMTRACE, "--version").stdout, r"^vramtrace \d+\.\d+\.\d+\n$"
        )


if __name__ == "__main__":
    unittest.main()
