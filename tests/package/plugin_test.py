"""The plugin under a real pytest."""

import re
import unittest
from xml.etree import ElementTree

from package import PackageTest
from scratch import CACHE, VRAMTRACE

SUITE = """
    import pytest
    from gpu import *
    memory, leaks = pytest.mark.limit_gpu_memory, pytest.mark.limit_gpu_leaks

    @pytest.fixture(scope="session")
    def shared():
        return take(300)

    @pytest.fixture
    def owned():
        blocks = [take(50)]
        yield blocks
        for block in blocks:
            free(block)

    @memory("1MiB")
    @leaks(0)
    def test_before_cuda():
        pass

    @memory("32MiB")
    @leaks("1MiB")
    def test_at_the_limit(shared):
        free(take(32))

    @memory("31 MB")
    def test_over():
        free(take(32))

    @leaks("1MiB")
    def test_leak_beside_a_fixture(owned):
        take(6)

    @leaks("1MiB")
    def test_stores_in_its_fixture(owned):
        owned.append(take(8))

    @pytest.mark.xfail(strict=True)
    @leaks("1MiB")
    def test_known_leak():
        take(2)

    @memory("1MiB")
    def test_fails_by_itself():
        free(take(4))
        assert 1 == 2

    @memory("2 apples")
    def test_bad_size():
        pass

    @leaks(100)
    def test_no_unit():
        pass

    @leaks
    def test_no_size():
        pass

    def some(mib):
        return take(mib)

    @pytest.fixture
    def batch():
        block = some(3)
        yield
        free(block)

    @leaks("1MiB")
    def test_leak_by_its_fixtures_line(batch):
        some(3)

    class Block:
        def __init__(self, mib):
            self.block = take(mib)

        def __del__(self):
            free(self.block)

    @pytest.mark.xfail
    def test_frames_stay():
        local = Block(1)
        raise KeyError

    @leaks(0)
    def test_leak_after_a_failure():
        take(1)

    @memory("20MiB")
    @pytest.mark.parametrize("size", [pytest.param(12, marks=memory("2MiB"))])
    def test_case(size):
        free(take(size))

    @pytest.mark.parametrize("size", [70], ids=["a/b [c]"])
    def test_unmarked(size):
        free(take(size))
"""


class PluginTest(PackageTest):
    python = CACHE / "pytest/bin/python"

    def pytest(self, *options, status=0, before=()):
        """Leaves each test's outcome and message in `results`."""
        words = [*before, self.python, "-m", "pytest", "--strict-markers", "--junitxml=out.xml"]
        result = self.command(*words, *options, status=status)
        self.results = {}
        if (self.here / "out.xml").exists():
            for case in ElementTree.parse(self.here / "out.xml").iter("testcase"):
                found = next((part for part in case if part.tag != "properties"), None)
                outcome = ("passed", "") if found is None else (found.tag, found.text)
                self.results[case.get("name")] = outcome
        return result.stdout + result.stderr

    def named(self, outcome):
        return {name for name, (got, _) in self.results.items() if got == outcome}


class PluginLimits(PluginTest):
    def check(self, *options):
        self.write("test_suite.py", SUITE)
        output = self.pytest("--vramtrace", "--vramtrace-simulate", "1", *options, status=1)
        failed = {"test_over", "test_leak_beside_a_fixture", "test_fails_by_itself"}
        failed |= {"test_leak_by_its_fixtures_line", "test_leak_after_a_failure", "test_case[12]"}
        self.assertEqual(self.named("failure"), failed)
        self.assertEqual(self.named("error"), {"test_bad_size", "test_no_unit", "test_no_size"})
        self.assertEqual(self.named("skipped"), {"test_known_leak", "test_frames_stay"})
        self.assertEqual(len(self.named("passed")), 4)
        for name, pattern in {
            "test_over": r"took 32.0 MiB on simulated GPU 0, 1.0 MiB over.*\n.*test_suite.py:28",
            "test_leak_beside_a_fixture": r"left 6.0 MiB.*\n.*test_suite.py:32  take\(6\)",
            "test_fails_by_itself": "assert 1 == 2",
            "test_bad_size": "test_suite.py::test_bad_size: limit_gpu_memory: '2 apples' is not a",
            "test_no_unit": 'Give a unit, as in "100MiB"',
            "test_no_size": "takes one size",
        }.items():
            self.assertRegex(self.results[name][1], pattern)
        self.assertRegex(
            output, r"took the most.*\n +70.0 MiB  test_suite.py::test_unmarked.a/b .c"
        )
        left = output.split("Tests that left the most:")[1].split("For more")[0]
        self.assertEqual(re.findall(r"(\S+) MiB", left)[:3], ["6.0", "3.0", "2.0"])
        self.assertNotIn("incomplete", output)

    def test_in_one_process(self):
        self.check()

    def test_under_xdist(self):
        self.check("-n", "2")


class PluginOnOldestPython(PluginLimits):
    python = CACHE / "pytest-3.8/bin/python"


class PluginLaunch(PluginTest):
    def setUp(self):
        super().setUp()
        self.write("conftest.py", "print('.', end='', file=open('imports', 'a'))")
        self.write(
            "test_one.py",
            """
            import pytest, vramtrace
            @pytest.mark.limit_gpu_memory("1MiB")
            def test_recorded():
                assert vramtrace.is_recording()
            """,
        )

    def test_without_the_flag_it_does_nothing(self):
        self.write("test_one.py", SUITE)
        output = self.pytest(status=1, before=[VRAMTRACE, "simulate", "--"])
        self.assertEqual(self.named("failure"), {"test_fails_by_itself", "test_known_leak"})
        self.assertEqual(self.named("error"), set())
        self.assertNotIn("= vramtrace", output)
        self.assertEqual(list(self.here.glob("vramtrace-*")), [])

    def test_from_a_setting_and_with_one_import_of_the_conftest(self):
        self.write("pytest.ini", "[pytest]\naddopts = --vramtrace")
        self.assertIn("No use of a GPU was recorded", self.pytest())
        self.assertEqual((self.here / "imports").read_text(), ".")

    def test_inside_a_program_which_goes_on(self):
        program = "import pytest; print('status', int(pytest.main(['-q', '--vramtrace'])))"
        self.assertIn("status 0", self.command(self.python, "-c", program).stdout)

    def test_under_the_launcher(self):
        run = [VRAMTRACE, "run", "-o", "trace", "--"]
        self.pytest("--vramtrace", before=run)
        self.assertEqual(list(self.here.glob("vramtrace-*")), [])
        output = self.pytest("--vramtrace-simulate=1", before=run, status=4)
        self.assertIn("recorded already", output)

    def test_a_bad_type_of_gpu(self):
        self.assertIn(
            "--vramtrace-simulate: 'h3'", self.pytest("--vramtrace-simulate=h3", status=4)
        )

    def test_no_limit_passes_once_recording_has_stopped(self):
        self.write(
            "test_one.py",
            """
            import os, pytest, shutil
            from gpu import *
            @pytest.mark.limit_gpu_memory("1GiB")
            def test_unseen():
                shutil.rmtree(os.environ["VRAMTRACE_OUTPUT"])
                open(os.environ["VRAMTRACE_OUTPUT"], "w").close()
                take(2)
            """,
        )
        self.pytest("--vramtrace-simulate=1", status=1)
        self.assertIn("cannot be checked", self.results["test_unseen"][1])


class TorchPlugin(PluginTest):
    def test_lines_keepers_and_the_stray_context(self):
        self.write(
            "test_model.py",
            """
            import pytest, torch
            pytestmark = pytest.mark.limit_gpu_leaks("1MiB")
            HISTORY = []

            @pytest.fixture
            def model():
                return torch.nn.Linear(1024, 1024).to(1)

            @pytest.mark.limit_gpu_memory("8MiB")
            def test_first_to_call_cublas(model):
                for _ in range(30):
                    model.zero_grad()
                    model(torch.ones(8, 1024, device=1)).sum().backward()

            def test_cycle():
                node = {"tensor": torch.ones(1 << 20, device=1)}
                node["self"] = node

            def test_leak_the_size_of_a_workspace():
                HISTORY.append(torch.ones(8 << 20, device=1))

            @pytest.mark.limit_gpu_memory("20MiB")
            def test_pile():
                outputs = []
                for _ in range(8):
                    outputs.append(torch.ones(1 << 20, device=1))

            def test_strays():
                torch.cuda.synchronize()
            """,
        )
        output = self.pytest("--vramtrace-simulate=2", status=1)
        self.assertEqual(self.named("failure"), {"test_leak_the_size_of_a_workspace", "test_pile"})
        leak = self.results["test_leak_the_size_of_a_workspace"][1]
        self.assertRegex(leak, r"left 32.0 MiB.*GPU 1.*\n.*test_model.py:20.*\n +Kept by .*HISTORY")
        self.assertRegex(
            self.results["test_pile"][1], r"8 x  test_model.py:26.*\n +Kept by outputs"
        )
        self.assertRegex(output, "Stray context on GPU 0.* opened by test_model.py::test_strays")


if __name__ == "__main__":
    unittest.main()
