"""Parquet tables under DuckDB, and metrics under Prometheus's tools. traces.cpp has the sizes."""

import re
import shutil
import socket
import subprocess
import sys
import time
import unittest
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from scratch import BUILD, CACHE, MIB, VRAMTRACE, ScratchTest

sys.path.insert(0, str(CACHE / "readers"))
DOCS = Path(__file__).resolve().parents[2] / "docs"
SAMPLES = BUILD / "samples/shared"


class FleetTest(ScratchTest):
    def record(self, trace, *command):
        self.command(VRAMTRACE, "run", "--simulate", "2", "-o", trace, "--", *command)


class ParquetTest(FleetTest):
    def setUp(self):
        super().setUp()
        self.environment["PYTHONPATH"] = str(CACHE / "readers")

    def export(self, *words, **expected):
        return self.command(
            VRAMTRACE, "export", "--format=parquet", "-o", "tables", *words, **expected
        )

    def query(self, sql):
        import duckdb

        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.sql(f"set file_search_path = '{self.here}'")
            return database.sql(re.sub(r"\$(\w+)", r"'tables/\1/*.parquet'", sql)).fetchall()


class ExportParquet(ParquetTest):
    def test_events_and_stacks_agree_with_what_each_line_holds(self):
        by_events = """select process, line, sum(if(event = 'free', -amount, amount)) as bytes
            from $events join $stacks using (job, process, stack)
            where event in ('alloc', 'held', 'free') and kind in ('tensor', 'direct')
            group by all having bytes != 0 order by all"""
        by_stacks = "select process, line, end_bytes from $stacks where end_bytes > 0 order by all"
        expected = [(0, 2, 10 * MIB), (0, 3, 8 * MIB), (1, 2, 10 * MIB), (1, 3, 8 * MIB)]
        for kind in ("ranks", "capped"):
            shutil.rmtree(self.here / "tables", ignore_errors=True)
            self.export(self.trace(kind))
            self.assertEqual((self.query(by_events), self.query(by_stacks)), (expected, expected))
        self.assertEqual(self.query("select amount from $events where event = 'dropped'"), [(256,)])

    def test_the_manuals_queries_over_several_jobs(self):
        for name, sample in (("a", "missing_free"), ("b", "missing_free"), ("c", "device_guard")):
            self.record(f"jobs/{name}", SAMPLES / sample)
        self.record("jobs/no-gpu", "true")
        self.export("jobs")
        self.export("jobs/a")
        self.assertEqual(self.query("select count(distinct job) from $processes"), [(3,)])
        queries = re.findall(r"^```sql\n(.*?)^```", (DOCS / "fleets.md").read_text(), re.M | re.S)
        waste, *others = answers = [self.query(sql) for sql in queries]
        self.assertGreater(len(others), 1)
        self.assertTrue(all(answers))
        kinds = [(kind, Path(file).name, jobs) for kind, file, _, jobs, _ in waste]
        self.assertEqual(kinds[0], ("growth", "missing_free.cu", 2))
        self.assertEqual(kinds[1:], [("stray-context", "device_guard.cu", 1)])
        self.assertEqual(waste[0][-1], 2 * self.report("jobs/a")["findings"][0]["bytes"])

    def test_text_stays_text_and_options_apply(self):
        self.export(self.trace("odd"), "--no-events")
        self.assertIn(("=1+1",), self.query("select function from $frames"))
        self.assertEqual(self.query("select count(*) from $events"), [(0,)])

    def test_errors_name_their_cause_and_leave_nothing(self):
        trace = self.trace("ranks")
        (self.here / "empty").mkdir()
        said = self.export(trace, status=2, PATH=str(self.here / "empty")).stderr
        self.assertIn("pip install pyarrow", said)
        (self.here / "tables").mkdir()
        (self.here / "tables/events").touch()
        self.assertIn("File exists", self.export(trace, status=2).stderr)
        self.assertEqual(list(self.here.glob("tables/*/*")), [])
        (self.here / "tables/events").unlink()
        self.assertIn("empty is left out", self.export("empty", trace, status=2).stderr)
        self.assertEqual(self.query("select count(distinct process) from $processes"), [(2,)])


class LargeParquet(ParquetTest):
    def test_a_hundred_million_events_in_bounded_memory(self):
        self.record("trace", BUILD / "tests/bin/long_run", "1000000")
        words = [VRAMTRACE, "export", "trace", "--format=parquet", "-o", "tables"]
        most = {}
        with subprocess.Popen(words, cwd=self.here, env=self.environment) as export:
            while export.poll() is None:
                try:
                    children = Path(f"/proc/{export.pid}/task/{export.pid}/children").read_text()
                    for role, pid in enumerate([export.pid, *children.split()]):
                        status = Path(f"/proc/{pid}/status").read_text()
                        for kib in re.findall(r"VmHWM:\s*(\d+)", status):
                            most[role] = max(most.get(role, 0), int(kib) << 10)
                except OSError:
                    pass  # It has just ended.
                time.sleep(0.1)
        self.assertEqual((export.returncode, len(most)), (0, 2))
        print(f"{sum(most.values()) / MIB:.0f} MiB")
        self.assertLess(sum(most.values()), 512 * MIB)
        tensors = self.query("select count(*) from $events where kind = 'tensor'")
        self.assertEqual(tensors, [(100_000_000 + 1000 + 2,)])


class MetricsTest(FleetTest):
    def write_metrics(self, trace, name="job.prom"):
        self.command(VRAMTRACE, "top", trace, "--prometheus", name, "--once")
        return self.series(name)

    def series(self, name="job.prom"):
        """By the name and the labels but `run`."""
        path = self.here / name
        lines = path.read_text().splitlines() if path.exists() else []
        pairs = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
        series = {re.sub(r'^vramtrace_|run="[^"]*",?', "", key): int(value) for key, value in pairs}
        self.assertEqual(len(series), len(pairs))
        return series

    def many_ranks(self, count):
        self.command(BUILD / "tests/bin/write_ranks", str(count), f"ranks{count}")
        return f"ranks{count}"


class Metrics(MetricsTest):
    def test_the_file_follows_a_job_to_its_end(self):
        job = """import ctypes, os
block = ctypes.c_void_p()
while os.read(0, 1):
    ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(block), 8 << 20)"""
        run = [VRAMTRACE, "run", "--simulate", "1", "--no-report", "-o", "trace", "--"]
        job = self.start([*run, sys.executable, "-c", job], stdin=subprocess.PIPE)
        self.start([VRAMTRACE, "top", "trace", "--prometheus", "job.prom", "--interval", "100ms"])
        direct = f'memory_bytes{{host="{socket.gethostname()}",gpu="0",part="direct"}}'
        for total in (8 * MIB, 16 * MIB):
            job.stdin.write(".")
            job.stdin.flush()
            self.wait_until(lambda total=total: self.series().get(direct) == total)
        self.assertEqual(self.series()["running_processes{}"], 1)
        job.communicate()
        job.stdin = None
        self.wait_until(lambda: self.series()["running_processes{}"] == 0)
        self.assertEqual((self.series()[direct], self.series()["simulated{}"]), (0, 1))

    def test_the_number_of_series_is_bounded(self):
        few, many = (self.write_metrics(self.many_ranks(count)) for count in (128, 256))
        self.assertEqual(len(few), len(many))
        self.assertLessEqual(len(many), 504)
        self.assertGreater(many["gpus_left_out{}"], few["gpus_left_out{}"])
        self.assertEqual(many['findings{kind="stray-context",severity="error"}'], 1)

    def test_two_runs_do_not_share_a_label(self):
        for trace in ("one", "other"):
            self.record(trace, SAMPLES / "device_guard")
        words = [VRAMTRACE, "top", "one", "other", "--prometheus", "job.prom"]
        self.assertIn("different runs", self.command(*words, status=2).stderr)

    def test_a_file_that_cannot_be_written(self):
        words = [VRAMTRACE, "top", self.trace("ranks"), "--prometheus", "missing/job.prom"]
        self.assertIn("cannot write missing/job.prom", self.command(*words, status=2).stderr)


class MetricsInPrometheus(MetricsTest):
    def test_promtool_and_node_exporter_take_them(self):
        tools = CACHE / "prometheus/usr/bin"
        self.write_metrics(self.many_ranks(128), "ranks.prom")
        name = self.here / 'a "b" \\ \u8bad\n.py'
        name.write_text("""import ctypes, os
ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), 8 << 20)
os.system(f"{os.environ['V']} top odd --once --prometheus odd.prom")""")
        self.environment |= {"V": str(VRAMTRACE), "VRAMTRACE_RUN_ID": "odd"}
        self.record("odd", sys.executable, name)
        for file in ("ranks.prom", "odd.prom"):
            self.command("sh", "-c", f"'{tools}/promtool' check metrics < {file}")

        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        exporter = self.start(
            [
                tools / "prometheus-node-exporter",
                f"--web.listen-address={address}",
                "--collector.disable-defaults",
                "--collector.textfile",
                f"--collector.textfile.directory={self.here}",
            ],
            stderr=subprocess.PIPE,
        )
        self.assertTrue(any("Listening on" in line for line in exporter.stderr))
        page = build_opener(ProxyHandler({})).open(f"http://{address}/metrics").read().decode()
        self.assertIn("node_textfile_scrape_error 0", page)
        self.assertIn('a \\"b\\" \\\\ \u8bad', page)
        served = len(re.findall("^vramtrace_", page, re.M))
        self.assertEqual(served, len(self.series("ranks.prom")) + len(self.series("odd.prom")))


if __name__ == "__main__":
    unittest.main()
