"""PyTorch's maths libraries, JAX, Numba and llama.cpp on the simulator, and their reports."""

import json
import re
import shutil
import textwrap
import unittest
from pathlib import Path

from scratch import BUILD, CACHE, MIB, TORCH_PYTHON, VRAMTRACE, ScratchTest

HERE = Path(__file__).resolve().parent
SAMPLES = HERE.parents[1] / "samples"
EACH_ARRAY = {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def unmodelled(result):
    """NVRTC asks for cuGetExportTable, and works without it."""
    return set(re.findall(r"simulator: (\w+).* is not modelled", result.stderr)) - {
        "cuGetExportTable"
    }


def problems(report):
    return [finding for finding in report["findings"] if finding["severity"] != "note"]


class ClientVariables(ScratchTest):
    def seen_by_job(self, name, value):
        return self.command(
            VRAMTRACE, "simulate", "--", "printenv", name, **{name: value}
        ).stdout.strip()

    def test_the_users_path_comes_first_and_has_no_empty_entry_added(self):
        ours = BUILD.resolve() / "lib/vramtrace/simulator/python"
        self.assertEqual(self.seen_by_job("PYTHONPATH", "/mine"), f"/mine:{ours}")
        self.assertEqual(self.seen_by_job("PYTHONPATH", ""), str(ours))

    def test_the_users_flags_for_xla_win(self):
        flags = self.seen_by_job("XLA_FLAGS", "--xla_gpu_autotune_level=4").split()
        self.assertEqual(flags, ["--xla_gpu_autotune_level=0", "--xla_gpu_autotune_level=4"])
        self.assertEqual(self.seen_by_job("XLA_FLAGS", "/my/flags.txt"), "/my/flags.txt")


class TorchFftAndLinalg(ScratchTest):
    def test_results_and_gradients_have_the_shapes_and_types_of_the_cpus(self):
        job = (TORCH_PYTHON, HERE / "torch_maths.py")
        result = self.command(VRAMTRACE, "simulate", "--", *job, OMP_NUM_THREADS="1")
        self.assertEqual(json.loads(result.stdout), {"calls": 248, "problems": []})
        self.assertEqual(unmodelled(result), set())
        self.assertNotIn("cusparse", result.stderr)


class ClientTest(ScratchTest):
    name = ""  # Of its environment, and of its folder of samples.

    def setUp(self):
        super().setUp()
        self.python = CACHE / self.name / "bin/python"
        self.assertTrue(self.python.exists(), f"run scripts/setup {self.name}")
        self.environment["PATH"] = f"{VRAMTRACE.parent}:{self.python.parent}:/usr/bin:/bin"
        shutil.copytree(SAMPLES / self.name, self.here / "samples" / self.name)
        self.runs = 0

    def record(self, command, **variables):
        """Runs a shell's command. Returns its report, and keeps its output."""
        self.runs += 1
        self.result = self.command(
            "sh", "-c", command, VRAMTRACE_RUN_ID=str(self.runs), **variables
        )
        report = self.report(f"vramtrace-{self.runs}")
        self.assertTrue(any(process["gpus"] for process in report["processes"]), "no GPU was used")
        return report

    def sample(self, name):
        return self.here / "samples" / self.name / name

    def check_sample(self, name):
        """The report has what the marks say and no more, and the twin's has nothing."""
        text = self.sample(name).read_text()
        command = text.split("Run it:\n")[1].split('\n"""')[0]
        marks = {
            (match[1], number, int(match[2])): match[3]
            for number, line in enumerate(text.splitlines(), 1)
            if (match := re.search(r"# blame: (\S+) on GPU (\d)(?: by (\d+) MiB)?", line))
        }
        found = problems(self.record(command))
        self.assertEqual(unmodelled(self.result), set())
        places = [(one["kind"], one["site"]["line"], *one["gpus"]) for one in found]
        self.assertCountEqual(places, marks, self.result.stderr)
        for finding, place in zip(found, places):
            self.assertEqual(Path(finding["site"]["file"]).name, name)
            if marks[place]:
                rate = finding["figures"]["bytes_per_step"] / MIB
                self.assertAlmostEqual(rate, int(marks[place]), delta=rate / 20)
        for words in re.findall(r"^# fix: (.*)", text, re.MULTILINE):
            self.assertIn(words, "\n".join(finding["fix"] for finding in found))
        self.assertEqual(self.record(command + " --fixed")["findings"], [], self.result.stderr)

    def move_into_a_function(self, name, first_line):
        """Then what leaked is freed as the function returns, before the process exits."""
        head, tail = self.sample(name).read_text().split(f"\n{first_line}")
        body = textwrap.indent(first_line + tail, "    ")
        self.sample(name).write_text(f"{head}\ndef main():\n{body}\nmain()\n")


class Jax(ClientTest):
    name = "jax"

    def test_a_leak(self):
        self.check_sample("kept_outputs.py")
        self.assertIn("no problems", self.result.stderr)

    def test_a_leak_in_a_function(self):
        self.move_into_a_function("kept_outputs.py", "weights = [")
        self.check_sample("kept_outputs.py")

    def test_a_context_on_a_gpu_that_it_does_not_use(self):
        self.check_sample("every_gpu.py")
        (stray,) = self.report("vramtrace-1")["findings"]
        self.assertEqual(stray["other_sites"], [], "no line of the job's uses that GPU")

    def test_one_array_on_the_default_gpu_takes_most_of_it(self):
        (self.here / "job.py").write_text(
            "import jax, numpy\n"
            "stray = jax.device_put(numpy.ones(4))\n"
            "x = jax.device_put(numpy.ones((64, 64)), jax.devices()[1])\n"
            "for step in range(500):\n"
            "    x = jax.numpy.tanh(x @ x)\n"
            "x.block_until_ready()\n"
        )
        report = self.record("vramtrace run --simulate 2 -- python job.py")
        (stray,) = problems(report)
        self.assertEqual((stray["gpus"], stray["site"]["line"]), ([0], 2))
        capacity = report["processes"][0]["gpus"][0]["capacity_bytes"]
        self.assertAlmostEqual(stray["figures"]["allocated_bytes"] / capacity, 0.75, delta=0.01)
        self.assertIn('"jax_cuda_visible_devices", "1"', stray["fix"])
        self.assertRegex(" ".join(report["warnings"]), "in advance, most of 2 GPUs.*PREALLOCATE")

    def test_a_leak_inside_its_pool_gets_no_all_clear(self):
        command = "vramtrace run --simulate 1 -- python samples/jax/kept_outputs.py"
        for variables in ({}, {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}):
            warnings = " ".join(self.record(command, **variables)["warnings"])
            self.assertIn("nothing found outside JAX's pool", self.result.stderr)
            for name, value in EACH_ARRAY.items():
                self.assertIn(f"{name}={value}", warnings)
            self.assertEqual("in advance" in warnings, not variables)

    def test_other_operations_run_and_two_busy_gpus_are_no_alarm(self):
        report = self.record(f"vramtrace run --simulate 2 -- python '{HERE}/jax_operations.py'")
        self.assertEqual(self.result.stdout, "gpu:0 gpu:1\n")
        self.assertLessEqual(unmodelled(self.result), {"ncclCommQueryProperties"})
        self.assertEqual(problems(report), [])

    def test_autotuning_runs_when_it_is_asked_for(self):
        job = "import jax; x = jax.numpy.ones((8, 8)); print((x @ x).shape)"
        flags = "--xla_gpu_autotune_level=4"
        report = self.record(
            f"vramtrace run --simulate 1 -- python -c '{job}'", XLA_FLAGS=flags, **EACH_ARRAY
        )
        self.assertEqual(self.result.stdout, "(8, 8)\n")
        self.assertEqual((unmodelled(self.result), problems(report)), (set(), []))


class Numba(ClientTest):
    name = "numba"

    def test_a_leak_and_a_stray_context(self):
        self.check_sample("kept_frames.py")

    def test_the_same_in_a_function(self):
        self.move_into_a_function("kept_frames.py", "results = []")
        self.check_sample("kept_frames.py")

    def test_kernels_reach_the_gpu_even_with_the_variables_of_a_debug_build(self):
        (self.here / "job.py").write_text(
            "from numba import cuda\n"
            "@cuda.jit(debug=True, opt=False)\n"
            "def fill(values):\n"
            "    values[0] = 1\n"
            "for _ in range(7):\n"
            "    fill[1, 1, cuda.stream()](cuda.device_array(4))\n"
        )
        (self.here / "state").mkdir()
        self.command(
            VRAMTRACE, "simulate", "--", self.python, "job.py", VRAMTRACE_SIM_STATE="state"
        )
        ledger = json.loads(self.command(BUILD / "lib/vramtrace/simulator/ledger", "state").stdout)
        self.assertEqual(ledger["processes"][0]["gpus"][0]["launches"], 7)


class LlamaCpp(ClientTest):
    name = "llama-cpp"

    def test_a_leak_and_a_stray_context(self):
        self.check_sample("context_per_request.py")

    def bench(self, options):
        write = "from modules import llama; llama.write_model('model.gguf')"
        self.command(
            VRAMTRACE, "simulate", "--", self.python, "-c", write, PYTHONPATH="samples/llama-cpp"
        )
        bench = "llama-bench --verbose -m model.gguf -n 32 -r 1 -t 1"
        report = self.record(f"vramtrace run --simulate 2 -- {bench} {options}")
        self.assertEqual(unmodelled(self.result), set())
        return report

    def test_rows_split_over_two_gpus_are_no_alarm(self):
        self.assertEqual(problems(self.bench("-p 64 --split-mode row")), [])

    def test_a_main_gpu_leaves_a_context_on_the_other(self):
        (stray,) = problems(self.bench("-p 0 --split-mode none --main-gpu 1"))
        self.assertEqual((stray["kind"], stray["gpus"]), ("stray-context", [0]))
        self.assertRegex(stray["fix"], "^start the job with CUDA_VISIBLE_DEVICES=1")

    def test_layers_split_over_two_gpus_hold_the_buffers_that_it_reports(self):
        report = self.bench("-p 0")
        self.assertEqual(problems(report), [])
        (process,) = (one for one in report["processes"] if one["gpus"])
        self.assertEqual(len(process["gpus"]), 2)
        for gpu in process["gpus"]:
            sizes = re.findall(
                rf"CUDA{gpu['gpu']} +\w+ buffer size = +([\d.]+)", self.result.stderr
            )
            rows = {row["site"]["function"]: row["bytes"] for row in gpu["peak"]["sites"]}
            ours = rows["ggml_backend_cuda_buffer_type_alloc_buffer"]
            self.assertEqual(len(sizes), 3, "the model, the cache and the graph")
            self.assertAlmostEqual(ours / MIB, sum(map(float, sizes)), delta=0.03)


if __name__ == "__main__":
    unittest.main()
