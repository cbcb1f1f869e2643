"""What the tests that are written in Python share."""

import json
import os
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

MIB = 1 << 20
BUILD = Path(os.environ["BUILD_DIR"])
CACHE = Path(os.environ["CACHE_DIR"])
VRAMTRACE = BUILD / "bin/vramtrace"
TORCH_PYTHON = os.environ.get("VRAMTRACE_TORCH_PYTHON", os.environ["TORCH_PYTHON"])


def skip_under_conda_without(found, package):
    """With apt's packages a missing tool fails the test. Give CTest SKIP_REGULAR_EXPRESSION."""
    lacking = not found and os.environ.get("VRAMTRACE_PACKAGES") == "conda"
    return unittest.skipIf(lacking, f"needs Debian's {package}, which takes root to install")


class ScratchTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="vramtrace-test-")
        self.addCleanup(folder.cleanup)
        self.here = Path(folder.name).resolve()
        self.environment = {**os.environ, "TERM": "xterm", "LC_ALL": "C.UTF-8"}
        self.environment["PYTHONPATH"] = str(Path(__file__).parents[1] / "samples/witness")
        self.environment["PYTHONDONTWRITEBYTECODE"] = "1"
        for name in ("COLUMNS", "NO_COLOR", "TMUX"):
            self.environment.pop(name, None)

    def command(self, *words, status=0, **variables):
        result = subprocess.run(
            words,
            cwd=self.here,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return result

    def start(self, command, **options):
        process = subprocess.Popen(
            command, cwd=self.here, env=self.environment, text=True, **options
        )
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def report(self, trace, *options):
        return json.loads(self.command(VRAMTRACE, "report", trace, "--json", *options).stdout)

    def trace(self, kind):
        """Makes one of the traces of tests/export/traces.cpp: ranks, capped, odd or long."""
        if not (self.here / kind).exists():
            self.command(BUILD / "tests/bin/export_traces", kind, kind)
        return kind
