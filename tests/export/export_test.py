"""Reads each export with other people's code. traces.cpp has the sizes that are expected."""

import csv
import gzip
import json
import os
import pickle
import pickletools
import sys
import unittest
from collections import defaultdict

from scratch import CACHE, MIB, TORCH_PYTHON, VRAMTRACE, ScratchTest, skip_under_conda_without

sys.path.insert(0, str(CACHE / "readers"))

# Rank 1's first segment: two contexts, four blocks, and 50 steps of five events.
DROPPED = 256
PPROF_SCHEMA = "/usr/share/gocode/src/github.com/google/pprof/proto"


class ExportTest(ScratchTest):
    def export(self, trace, form, *options, name="out"):
        result = self.command(VRAMTRACE, "export", trace, "--format", form, "-o", name, *options)
        self.said = result.stderr
        return self.here / name


class ExportCsv(ExportTest):
    def query(self, kind, sql, *options):
        import duckdb

        path = self.export(self.trace(kind), "csv", *options, name="out.csv.gz")
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.read_csv(str(path)).create_view("events")
            return database.sql(sql).fetchall()

    def test_rows_add_up_to_what_each_line_holds(self):
        held = """select rank, line, sum(if(event = 'free', -amount, amount)) as bytes from events
            where event in ('alloc', 'held', 'free') and kind in ('tensor', 'direct')
            group by all having bytes != 0 order by all"""
        expected = [(0, 2, 10 * MIB), (0, 3, 8 * MIB), (1, 2, 10 * MIB), (1, 3, 8 * MIB)]
        self.assertEqual(self.query("ranks", held), expected)
        self.assertEqual(self.query("capped", held), expected)
        self.assertEqual(self.query("ranks", held, "--from", "0.2", "--rank", "1"), expected[2:])

    def test_peak_and_freeing_line(self):
        sql = "select max(live_bytes), max(total_bytes), min(freed_at) from events where gpu = 1"
        self.assertEqual(self.query("ranks", sql), [(118 * MIB, 551 * MIB, "/job/train.py:6")])

    def test_says_what_was_dropped(self):
        sql = "select rank, amount from events where event = 'dropped'"
        self.assertEqual(self.query("capped", sql), [(1, DROPPED)])
        self.assertIn(f"{DROPPED} old events of rank 1 were dropped", self.said)

    def test_a_stretch_of_time(self):
        sql = "select min(seconds), max(seconds) from events"
        self.assertEqual(self.query("ranks", sql, "--from", "0.1", "--to", "200ms"), [(0.1, 0.2)])

    def test_no_cell_is_a_formula(self):
        path = self.export(self.trace("odd"), "csv")
        for delimiter in ",;\t":
            with path.open(newline="", encoding="utf-8") as file:
                cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
            starts = {cell.lstrip(' "')[:1] for cell in cells}
            self.assertEqual(starts & set("=+-@\t\r\uff1d"), set())
        names = {name for (name,) in self.query("odd", "select function from events")}
        self.assertLessEqual({"'=1+1", "a;'=1", 'a,"b"\ufffd=1', "\u8bad\u7ec3"}, names)


class ExportPerfetto(ExportTest):
    def read(self, kind):
        """Returns {(process, track): [(time, event)]}."""
        from google.protobuf.unknown_fields import UnknownFieldSet
        from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

        trace = Trace.FromString(self.export(self.trace(kind), "perfetto").read_bytes())
        tracks, events = {}, defaultdict(list)
        for packet in trace.packet:
            if packet.HasField("track_descriptor"):
                self.assertEqual(len(UnknownFieldSet(packet.track_descriptor)), 0)
                tracks[packet.track_descriptor.uuid] = packet.track_descriptor
                continue
            event = packet.track_event
            track = tracks[event.track_uuid]
            self.assertEqual(event.type == event.TYPE_COUNTER, track.HasField("counter"))
            process = tracks[track.parent_uuid].process.process_name
            events[process, track.name].append((packet.timestamp, event))
        return events

    @staticmethod
    def values(events):
        return [event.counter_value / MIB for _, event in events]

    def test_counters_marks_and_waits(self):
        events = self.read("ranks")
        for rank in range(2):
            process = f"rank {rank} on node"
            self.assertEqual(max(self.values(events[process, f"GPU {rank} tensors"])), 110)
            self.assertEqual(self.values(events[process, f"GPU {rank} total"])[-1], 551)
            line = self.values(events[process, f"GPU {rank} held by /job/train.py:4"])
            self.assertEqual(line, [size for step in range(1, 101) for size in (step, 0)])
            (start, wait), (end, _) = events[process, "Waits for a GPU"]
            self.assertEqual((wait.name, end - start), ("wait /job/train.py:7", 500_000))
        [(_, stray)] = events["rank 1 on node", "GPU 0 events"]
        self.assertEqual(stray.name, "context opened")
        self.assertEqual(stray.debug_annotations[0].string_value, "/job/train.py:9")

    def test_dropped_events_leave_a_coarse_timeline(self):
        events = self.read("capped")
        notes = [event.name for _, event in events["rank 1 on node", "Notes"]]
        self.assertIn(f"{DROPPED} dropped events", notes)
        self.assertIn(35, self.values(events["rank 1 on node", "GPU 1 tensors"]))

    def test_thinning_keeps_the_peak(self):
        tensors = self.values(self.read("long")["pid 100 on node", "GPU 0 tensors"])
        self.assertLess(len(tensors), 310_000)
        self.assertEqual((max(tensors), tensors[-1]), (77, 0))


@skip_under_conda_without(os.path.isdir(PPROF_SCHEMA), "golang-github-google-pprof-dev")
class ExportPprofSchema(ExportTest):
    def read(self, kind):
        from google.protobuf import descriptor_pb2, message_factory

        self.command("protoc", f"-I{PPROF_SCHEMA}", "--descriptor_set_out=schema", "profile.proto")
        schema = descriptor_pb2.FileDescriptorSet.FromString((self.here / "schema").read_bytes())
        profile = message_factory.GetMessages(schema.file)["perftools.profiles.Profile"]
        packed = self.export(self.trace(kind), "pprof").read_bytes()
        return profile.FromString(gzip.decompress(packed))

    def test_dropped_events_change_no_total(self):
        for kind in ("ranks", "capped"):
            profile = self.read(kind)
            text = profile.string_table
            totals = {
                text[sample_type.type]: sum(sample.value[at] for sample in profile.sample)
                for at, sample_type in enumerate(profile.sample_type)
            }
            self.assertEqual(text[0], "")
            self.assertEqual(totals["peak_space"], (2 * 551 + 343) * MIB)
            self.assertEqual(totals["alloc_space"], 2 * (5050 + 18) * MIB)
            self.assertEqual(totals["inuse_objects"], 4)
            self.assertEqual(totals["pinned_peak_space"], 8 * MIB)
            lines = {location.id: location.line[0].line for location in profile.location}
            largest = max(profile.sample, key=lambda sample: sample.value[4])
            self.assertEqual(lines[largest.location_id[0]], 4)
            comments = " ".join(text[comment] for comment in profile.comment)
            self.assertEqual("dropped" in comments, kind == "capped")


class ExportPprofItself(ExportTest):
    def test_top_lines_of_one_rank(self):
        path = self.export(self.trace("ranks"), "pprof")
        [pprof] = (CACHE / "pprof/go/pkg/tool").glob("*/pprof")
        options = ("-top", "-lines", "-unit=MB", "-tagfocus=process=rank 0")
        result = self.command(pprof, *options, path, HOME=str(self.here))
        self.assertIn("Type: peak_space", result.stdout)
        self.assertIn("accounting for 551MB", result.stdout)
        self.assertRegex(result.stdout, r"\n +100MB .* <module> /job/train.py:4\n")
        self.assertRegex(result.stdout, r"\n +343MB .* \[context\]")


JOB = """\
import pickle, sys, torch
from torch.cuda import _memory_viz as viz
torch.cuda.memory._record_memory_history(stacks="python")
kept = [torch.empty(size << 18, device="cuda") for size in (1, 3, 5, 30)]
del kept[1]
torch.empty(64 << 18, device="cuda")
torch.cuda.empty_cache()
torch.cuda.memory._dump_snapshot("own.pickle")
"""

# Importing the file alone saves importing PyTorch. The default formatter would download a script.
VIEW = """\
import importlib.util, json, pathlib, pickle, runpy, sys
torch = pathlib.Path(importlib.util.find_spec("torch").origin).parent
viz = runpy.run_path(str(torch / "cuda/_memory_viz.py"))
snapshot = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
print(json.dumps({
    "summary": viz["segsum"](snapshot),
    "trace": viz["trace"](snapshot),
    "stacks": viz["memory"](snapshot, format_flamegraph=str),
    "page": len(viz["trace_plot"](snapshot)),
}))
"""


class ExportTorchSnapshot(ExportTest):
    python = TORCH_PYTHON

    def view(self, path):
        return json.loads(self.command(self.python, "-c", VIEW, path).stdout)

    def test_equals_the_snapshot_that_pytorch_takes(self):
        (self.here / "job.py").write_text(JOB)
        self.command(VRAMTRACE, "run", "--simulate", "1", "-o", "t", "--", self.python, "job.py")
        paths = (self.export("t", "pytorch"), self.here / "own.pickle")

        def own_line(frames):
            return next(frame["line"] for frame in frames if frame["filename"].endswith("job.py"))

        def essence(path):
            snapshot = pickle.loads(path.read_bytes())
            entries = [
                (entry["action"], entry["addr"], entry["size"], own_line(entry["frames"]))
                for entry in snapshot["device_traces"][0]
                if entry["action"] in ("alloc", "free_completed", "segment_alloc", "segment_free")
            ]
            blocks = sorted(
                (segment["total_size"], block["address"], block["size"], block["state"])
                for segment in snapshot["segments"]
                for block in segment["blocks"]
            )
            return entries, blocks

        self.assertEqual(essence(paths[0]), essence(paths[1]))
        self.assertEqual(self.view(paths[0])["summary"], self.view(paths[1])["summary"])

    def test_processes_become_devices_and_dropped_blocks_come_back(self):
        path = self.export(self.trace("capped"), "pytorch")
        self.assertIn("device 2 is GPU 0 as rank 1 on node used it", self.said)
        self.assertIn("dropped", pickle.loads(path.read_bytes())["vramtrace_notes"][0])
        view = self.view(path)
        self.assertIn("total_reserved: 416.0MiB\ntotal_allocated: 36.0MiB", view["summary"])
        self.assertEqual(
            view["stacks"].count(f"active_allocated;train.py:2:<module> {10 * MIB}"), 2
        )
        self.assertIn("Device 1", view["trace"])

    def test_odd_names_failures_and_opcodes(self):
        path = self.export(self.trace("odd"), "pytorch")
        self.assertIn("OutOfMemoryError # 99.0MiB requested", self.view(path)["trace"])
        # Those of the unpickler in PyTorch's MemoryViz.js.
        known = """PROTO STOP MARK EMPTY_DICT EMPTY_LIST SETITEMS APPEND TUPLE2 BININT LONG1
            BINUNICODE MEMOIZE BINGET LONG_BINGET""".split()  # noqa: SIM905 (14 lines as a list)
        used = {opcode.name for opcode, _, _ in pickletools.genops(path.read_bytes())}
        self.assertLessEqual(used, set(known))


class ExportCommand(ExportTest):
    def test_bad_input_names_its_cause_and_keeps_the_old_file(self):
        self.trace("ranks")
        (self.here / "old").write_text("kept")
        for words, cause in (
            ("nowhere --format csv -o old", "nowhere does not exist"),
            ("ranks --format xml -o old", "perfetto, pprof, pytorch, csv"),
            ("ranks --format csv -o old --rank 7", "the trace has ranks 0-1"),
            ("ranks --format csv -o old --from 2 --to 1", "later than"),
            ("ranks --format csv -o old --from 1h", "the job lasted"),
            ("ranks --format pprof -o old --to 1", "no timeline"),
            ("ranks --format csv -o missing/out", "missing/out: No such file"),
            ("ranks --format csv -o ranks", "Is a directory"),
        ):
            with self.subTest(words):
                result = self.command(VRAMTRACE, "export", *words.split(), status=2)
                self.assertIn(cause, result.stderr)
        limited = 'ulimit -f 8; exec "$0" export "$1" --format csv -o old'
        for trace in ("ranks", self.trace("long")):
            result = self.command("sh", "-c", limited, VRAMTRACE, trace, status=2)
            self.assertEqual(result.stderr, "vramtrace: cannot write old: File too large\n")
        self.assertEqual((self.here / "old").read_text(), "kept")
        self.assertEqual(sorted(os.listdir(self.here)), ["long", "old", "ranks"])

    def test_standard_output(self):
        result = self.command(VRAMTRACE, "export", self.trace("ranks"), "--format=csv", "-o", "-")
        self.assertEqual(result.stdout, self.export("ranks", "csv").read_text())


if __name__ == "__main__":
    unittest.main(verbosity=2)
