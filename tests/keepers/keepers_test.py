"""The paths that a census finds, and the ways to ask for one."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import unittest
from pathlib import Path

from scratch import BUILD, CACHE, MIB, TORCH_PYTHON, VRAMTRACE, ScratchTest

HERE = Path(__file__).parent
RUN = [VRAMTRACE, "run", "--simulate", "1", "-o", "trace"]
LEAK = """
    import ctypes, fakes
    kept = []
    for step in range(40):
        ctypes.CDLL(None).vramtrace_step()
        kept.append(fakes.Tensor(8))
"""


class KeeperTest(ScratchTest):
    def setUp(self):
        super().setUp()
        self.environment["PYTHONPATH"] += f":{HERE}"

    def write(self, source):
        (self.here / "job.py").write_text(textwrap.dedent(source))
        return "job.py"

    def ask(self, *options, trace="trace", status=0):
        answer = self.command(VRAMTRACE, "keepers", trace, "--json", *options, status=status)
        (process,) = json.loads(answer.stdout)["processes"]
        return process

    def sizes(self, process):
        return {keeper["path"]: keeper["bytes"] // MIB for keeper in process["keepers"]}

    def check_holders(self, python, *options, trace="trace"):
        job = self.command(*RUN[:-1], trace, "--", python, HERE / "holders.py", *options)
        answer, expected = self.ask(trace=trace), json.loads(job.stdout)
        found = self.sizes(answer)
        # These come last, so a slow machine may not get to them through all of PyTorch's heap.
        for path in ("json.planted", "<Plain>.load", "<Slotted>.first") * ("--torch" in options):
            if answer["census"]["out_of_time"] and path not in found:
                del expected[path]
        self.assertEqual(found, expected)

    def leak(self):
        (finding,) = self.report("trace")["findings"]
        return finding


class KeeperPaths(KeeperTest):
    def test_every_holder_is_named(self):
        self.check_holders(sys.executable)

    def test_a_key_that_may_be_secret_is_not_in_the_trace(self):
        self.command(*RUN, "--", sys.executable, HERE / "holders.py")
        keys = {path for path in self.sizes(self.ask()) if path.startswith(("tokens", "mail"))}
        self.assertEqual(keys, {"tokens[*]", "mail[*]"})

    def test_long_lists_and_many_keys_fold(self):
        job = """
            import ctypes, types, fakes
            chain = None
            for number in range(5000):
                chain = types.SimpleNamespace(older=chain, load=fakes.Tensor(1))
            by_name = {f"layer{letter}": fakes.Tensor(100) for letter in "abcdefghij"}
            late = [[] for _ in range(10000)] + [fakes.Tensor(900)]
            assert ctypes.CDLL(None).vramtrace_census() == 1
        """
        self.command(*RUN, "--", sys.executable, self.write(job))
        sizes = self.sizes(self.ask())
        self.assertEqual((sizes["by_name[*]"], sizes["late[*]"]), (1000, 900))
        self.assertEqual(sizes["chain.older.older"], 4998)

    def test_a_heap_of_five_million_objects_stays_within_the_memory_limit(self):
        job = """
            import ctypes, gc, resource, fakes
            gc.disable()
            data = [[] for _ in range(5_000_000)]
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(fakes.Tensor(64)))
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            assert ctypes.CDLL(None).vramtrace_census() == 1
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
        """
        kibibytes = int(self.command(*RUN, "--", sys.executable, self.write(job)).stdout)
        self.assertLess(kibibytes, 128 << 10)
        # No variable has the tensor, but a search that was cut short cannot know that.
        self.assertNotIn("native", [keeper["kind"] for keeper in self.ask()["keepers"]])

    def test_the_keeper_is_on_every_screen_and_outlives_the_source(self):
        text = self.command(*RUN, "--", sys.executable, self.write(LEAK)).stderr
        (self.here / "job.py").unlink()
        keeper = self.leak()["keeper"]
        self.assertEqual((keeper["path"], keeper["type"]), ("kept[*]", "list"))
        self.assertEqual(keeper["site"]["source"], "kept.append(fakes.Tensor(8))")
        self.assertIn("Kept by kept[*], a list of", text)
        self.assertIn("Kept by kept[*]", self.command(VRAMTRACE, "top", "trace").stdout)


class StoringLines(KeeperTest):
    """Each job leaks in step(). A comment marks the right line, and says if it may be in doubt."""

    LOOP = """
import ctypes
for _ in range(40):
    ctypes.CDLL(None).vramtrace_step()
    step()
"""

    def check(self, source, path):
        source = "from fakes import Tensor" + textwrap.dedent(source) + self.LOOP
        self.command(*RUN, "--", sys.executable, self.write(source))
        (self.here / "job.py").unlink()
        finding = self.leak()
        keeper = finding["keeper"]
        self.assertEqual(keeper["path"], path)
        marked = [line.strip() for line in source.splitlines() if "  # " in line]
        self.assertEqual([keeper["site"]["source"]] if keeper["site"] else [], marked)
        self.assertEqual(keeper["probably"], "# probably" in source)
        return finding

    def test_a_local_of_the_same_name_is_another_variable(self):
        job = """
            results = []
            def predict():
                results = {}
                results["logits"] = Tensor(8)
                return results
            def step():
                result = predict()
                results.append(result)  # surely
        """
        keeper = self.check(job, 'results[*]["logits"]')["keeper"]
        self.assertEqual(keeper["site"]["function"], "step")

    def test_the_keepers_own_class_comes_before_its_rival(self):
        job = """
            class Store:
                values = []
                def add(self, tensor):
                    self.values.append(tensor)  # probably
            class Timer:
                def add(self, out):
                    self.values.append(out)
            def step():
                out = Tensor(8)
                store.add(out)
            store = Store()
            store.values = []
        """
        rivals = self.check(job, "store.values[*]")["keeper"]["rivals"]
        self.assertEqual([site["source"] for site in rivals], ["self.values.append(out)"])

    def test_an_alias_is_followed(self):
        job = """
            stats = {"val": []}
            def step():
                bucket = stats["val"]
                bucket.append(Tensor(8))  # probably
        """
        self.check(job, 'stats["val"][*]')

    def test_a_helper_is_named_where_it_gets_the_list(self):
        job = """
            kept = []
            def step():
                list.append(kept, Tensor(8))  # probably
        """
        self.check(job, "kept[*]")

    def test_none_is_better_than_a_wrong_one(self):
        job = """
            kept = []
            def step():
                globals()["kept"].append(Tensor(8))
        """
        self.check(job, "kept[*]")

    def test_a_default_argument(self):
        job = """
            def step(window=[]):
                window.append(Tensor(8))  # surely
        """
        self.check(job, "step.<default>.window[*]")

    def test_two_lists_that_share_a_line_are_both_in_the_fix(self):
        job = """
            seen = {"even": [], "odd": []}
            def step():
                for name in seen:
                    seen[name].append(Tensor(8 if name == "odd" else 6))  # surely
        """
        self.assertIn('same for seen["even"]', self.check(job, 'seen["odd"][*]')["fix"])

    def test_a_chain_is_cut_and_not_moved(self):
        job = """
            class Frame:
                def __init__(self, before):
                    self.before = before  # probably
                    self.load = Tensor(8)
            last = [None]
            def step():
                last[0] = Frame(last[0])
        """
        self.assertIn("Cut that chain", self.check(job, "last[*].before.before.load")["fix"])


class KeeperPathsOnEveryPython(KeeperTest):
    def test_every_holder_is_named(self):
        for minor in range(8, 15):
            with self.subTest(minor=minor):
                self.check_holders(CACHE / f"python-3.{minor}/bin/python", trace=str(minor))

    def test_censuses_beside_threads_that_come_and_go_and_an_exit(self):
        job = """
            import ctypes, gc, threading, fakes
            kept = [fakes.Tensor(1)]
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(fakes.Tensor(64)))
            def work(depth):
                cycle = [kept, (number for number in kept)]
                cycle.append(cycle)
                return work(depth - 1) if depth else gc.collect(0)
            def churn():
                while not stop.is_set():
                    worker = threading.Thread(target=work, args=(20,))
                    worker.start()
                    worker.join()
            def ask():
                while True:
                    ctypes.CDLL(None).vramtrace_census()
            stop = threading.Event()
            for task in churn, churn, ask:
                threading.Thread(target=task, name=task.__name__, daemon=task is ask).start()
            taken = sum(ctypes.CDLL(None).vramtrace_census() for _ in range(10))
            stop.set()  # Python itself can crash when a thread starts as it shuts down.
            for thread in threading.enumerate():
                if thread.name == "churn":
                    thread.join()
            assert taken > 0
        """
        for minor in range(8, 15):
            for number in range(5):
                with self.subTest(minor=minor):
                    python = CACHE / f"python-3.{minor}/bin/python"
                    self.command(*RUN[:-1], f"{minor}-{number}", "--", python, self.write(job))

    def test_an_unknown_python_gets_a_note(self):
        for version in "3.15", "3.14t":
            job = f"import ctypes; ctypes.PyDLL('{BUILD}/tests/lib/libtorch_python.so')"
            job += ".allocate(ctypes.create_string_buffer(24), ctypes.c_int64(512))"
            python = CACHE / f"python-{version}/bin/python"
            self.command(*RUN[:-1], version, "--", python, "-c", job)
            notes = [text for text in self.report(version)["warnings"] if "keepers" in text]
            self.assertEqual(len(notes), 1)


class KeepersCommand(KeeperTest):
    def start(self, *options):
        source = """
            import os, sys, fakes
            model = {"weights": fakes.Tensor(300)}
            backup = [model["weights"]]
            del model
            print(os.getpid(), flush=True)
            sys.stdin.read()
        """
        job = subprocess.Popen(
            [*RUN, "--no-report", *options, "--", sys.executable, self.write(source)],
            cwd=self.here,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.addCleanup(job.communicate)
        return job, int(job.stdout.readline())

    def test_a_running_job_answers_and_the_answer_survives_a_kill(self):
        job, pid = self.start()
        answer = self.ask()
        self.assertEqual((answer["answered"], self.sizes(answer)), (True, {"backup[*]": 300}))
        os.kill(pid, signal.SIGSTOP)
        late = self.ask("--timeout", "1s")
        os.kill(pid, signal.SIGKILL)
        self.assertIn("did not answer within 1", late["message"])
        self.assertGreater(late["census"]["age_seconds"], 1)
        job.wait()
        text = self.command(VRAMTRACE, "keepers", "trace").stdout
        self.assertRegex(text, r"it has ended\n.*ago\n +300 MiB  backup\[\*\]")
        self.assertEqual(list(self.here.glob("trace/*/census-request")), [])

    def test_a_job_with_keepers_off_says_so(self):
        self.start("--no-keepers")
        self.assertIn("keepers are off", self.ask(status=1)["message"])


class KeepersAreOptional(KeeperTest):
    def check_none(self, *command, notes=0):
        result = self.command(*command, sys.executable, self.write(LEAK))
        self.assertIsNone(self.leak()["keeper"])
        self.assertEqual(result.stderr.count("process_vm_readv"), notes)

    def test_the_flag(self):
        self.check_none(*RUN, "--no-keepers", "--")

    def test_a_bare_preload_needs_the_variable(self):
        preload = ["env", f"LD_PRELOAD={BUILD}/lib/libvramtrace.so", "VRAMTRACE_OUTPUT=trace"]
        self.check_none(VRAMTRACE, "simulate", "--", *preload)
        (self.here / "trace").rename(self.here / "first")
        job = [*preload, "VRAMTRACE_KEEPERS=1", sys.executable, "job.py"]
        self.command(VRAMTRACE, "simulate", "--", *job)
        self.assertEqual(self.leak()["keeper"]["path"], "kept[*]")

    def test_a_filter_that_refuses_the_system_call(self):
        self.check_none(BUILD / "tests/bin/forbid_reading", "refuse", *RUN, "--", notes=1)

    def test_a_filter_that_kills_for_it(self):
        self.check_none(BUILD / "tests/bin/forbid_reading", "kill", *RUN, "--", notes=1)


class TorchKeepers(KeeperTest):
    def test_every_holder_is_named(self):
        self.check_holders(TORCH_PYTHON, "--torch")

    def failure(self, job):
        self.command(*RUN, "--", TORCH_PYTHON, self.write(job), status=1)
        return next(one for one in self.report("trace")["findings"] if one["kind"] == "oom")

    def test_a_failure_beside_a_kept_exception_names_it(self):
        failure = self.failure("""
            import torch
            def load():
                table = torch.empty(9 << 30, dtype=torch.uint8, device="cuda")
                raise KeyError("no such shard")
            errors = []
            try:
                load()
            except KeyError as error:
                errors.append(error)
            torch.empty(9 << 30, dtype=torch.uint8, device="cuda")
        """)
        keeper = failure["keeper"]
        self.assertEqual((keeper["path"], keeper["bytes"]), ("errors[*].__traceback__", 9 << 30))
        self.assertIn("drop the exception", failure["fix"])

    def test_hooks_that_each_keep_their_latest_output_are_no_key_value_cache(self):
        job = """
            import torch
            class Probe:
                def save(self, layer, inputs, output):
                    self.latest = output.clone()
            model = torch.nn.Sequential(torch.nn.Linear(1024, 1024)).cuda()
            for step in range(30):
                model[0].register_forward_hook(Probe().save)
                with torch.no_grad():
                    model(torch.ones(2048, 1024, device="cuda"))
        """
        self.command(*RUN, "--", TORCH_PYTHON, self.write(job))
        self.assertEqual(
            (self.leak()["severity"], self.leak()["keeper"]["kind"]), ("warning", "hook")
        )
        self.assertEqual(self.ask()["keepers"][0]["path"], "model[0]._forward_hooks[*]")

    def test_a_recurrent_state_is_blamed_where_it_is_carried_on_under_both_names(self):
        job = """
            import torch
            cell = torch.nn.LSTMCell(1024, 1024).cuda()
            h = torch.zeros(256, 1024, device="cuda")
            c = torch.zeros(256, 1024, device="cuda")
            for step in range(40):
                h, c = cell(torch.ones(256, 1024, device="cuda"), (h, c))
        """
        self.command(*RUN, "--", TORCH_PYTHON, self.write(job))
        keeper = self.leak()["keeper"]
        self.assertCountEqual([keeper["path"], *keeper["others"]], "hc")
        self.assertEqual((keeper["site"]["line"], keeper["probably"]), (7, False))

    def test_a_steady_job_is_searched_only_when_asked_and_paths_settle_its_roles(self):
        job = """
            import ctypes, subprocess, sys, torch
            from torch import nn
            def wrap(tensor, make=nn.Parameter): return make(tensor)
            model = nn.Sequential(*[nn.Linear(2048, 2048) for _ in range(12)]).cuda()
            bare = torch.zeros(64 << 18, device="cuda")
            model.table = wrap(bare)
            del bare
            optimizer = torch.optim.Adam(model.parameters())
            for step in range(100):
                loss = model(torch.randn(512, 2048, device="cuda")).mean()
                loss.backward()
                if step % 5 == 4:
                    optimizer.step()
                    optimizer.zero_grad(set_to_none=False)
                if step % 20 == 19:
                    with torch.no_grad():
                        for batch in range(10):
                            scores = model(torch.randn(512, 2048, device="cuda"))
            if sys.argv[1:]:
                assert ctypes.CDLL(None).vramtrace_census() == 1
        """
        self.command(*RUN[:-1], "steady", "--", TORCH_PYTHON, self.write(job))
        self.assertIsNone(self.ask(trace="steady", status=1)["census"])
        self.command(*RUN, "--", TORCH_PYTHON, "job.py", "--ask")
        sizes = self.sizes(self.ask())
        self.assertEqual((sizes["model"], sizes["optimizer"]), (64 + 2 * 192, 2 * 192))
        roles = self.report("trace")["processes"][0]["gpus"][0]["end"]["tensor_roles"]
        self.assertEqual(roles["parameters"] // MIB, 64 + 192)


if __name__ == "__main__":
    unittest.main()
