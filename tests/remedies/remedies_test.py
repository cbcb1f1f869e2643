"""A job runs out of memory, takes the report's advice, and then fits with about the bytes promised.

The programs are model-written and model-labelled, most of them after public bug reports.
"""

import re
import sys
import unittest
from pathlib import Path

from scratch import CACHE, MIB, TORCH_PYTHON, VRAMTRACE, ScratchTest

PROGRAMS = Path(__file__).parent / "programs"
SOURCE = Path(__file__).parents[2]
SAMPLES = SOURCE / "samples/pytorch"
TORCHRUN = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node".split()
ROOMY = "400GiB"


class RemedyTest(ScratchTest):
    python = TORCH_PYTHON
    runs = 0

    def record(self, memory, *words, status=0, gpus=1, **variables):
        """Returns the report, and the peak that the program printed."""
        self.runs += 1
        self.last = f"trace-{self.runs}"
        simulate = [VRAMTRACE, "simulate", "--gpus", str(gpus), "--memory", memory, "--"]
        run = [VRAMTRACE, "run", "--no-report", "-o", self.last, "--", self.python]
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
        variables["HF_HUB_DISABLE_TELEMETRY"] = "1"
        output = self.command(*simulate, *run, *words, status=status, **variables).stdout
        peaks = [int(peak) for peak in re.findall(r"peak (\d+)", output)]
        return self.report(self.last), max(peaks, default=None)

    def failure_in(self, report):
        failures = [one for one in report["findings"] if one["kind"] == "oom"]
        self.assertNotEqual(failures[0]["severity"], "note")
        return failures[0]

    def assert_promise(self, name, promised, freed):
        print(f"{self.id()}: {name}, {promised // MIB} for {freed // MIB} MiB", file=sys.stderr)
        self.assertAlmostEqual(promised / freed, 1, delta=0.2, msg=name)

    def check(self, program, memory, names, grows=False, status=1, gpus=1):
        """Applies each remedy of `names`. The first of them must be the report's first.

        What it frees is the fall of the peak, against a GPU that is large enough. A leak would fill
        any GPU, so its peak is what it held and asked for when it ran out.
        """
        words = [*([*TORCHRUN, str(gpus)] if gpus > 1 else []), PROGRAMS / f"{program}.py"]
        failure = self.failure_in(self.record(memory, *words, status=status, gpus=gpus)[0])
        self.text = self.command(VRAMTRACE, "report", self.last).stdout
        remedies = {remedy["name"]: remedy for remedy in reversed(failure["remedies"])}
        self.assertEqual(failure["remedies"][0]["name"], names[0], self.text)
        self.assertIn(failure["remedies"][0]["text"], failure["fix"])
        figures = failure["figures"]
        if grows:
            before = figures["tensor_bytes"] + figures["request_bytes"]
        else:
            before = self.record(ROOMY, *words, gpus=gpus)[1]
        for name in names:
            with self.subTest(name):
                remedy = remedies[name]
                self.assertFalse(remedy["needs_next"])
                divisor = (re.findall(r"to 1/(\d+)", remedy["text"]) or ["2"])[0]
                report, after = self.record(
                    memory, *words, gpus=gpus, REMEDIES=name, DIVISOR=divisor
                )
                if remedy["frees_at_least"]:
                    self.assertLessEqual(remedy["frees_bytes"], before - after)
                else:
                    self.assert_promise(name, remedy["frees_bytes"], before - after)
        return failure

    def held(self, failure):
        return {row["role"]: row["bytes"] // MIB for row in failure["held"]}


class TorchFirstRemedies(RemedyTest):
    def test_an_upcast(self):
        failure = self.check("float_logits", "8GiB", ["avoid-upcast"])
        request = {"operator": "to", "shape": [1, 12000, 128000], "dtype": "float32"}
        request |= {"module": "Model", "phase": "forward", "step": 1}
        self.assertLessEqual(request.items(), failure["request"].items())
        self.assertIn("in step 1, forward: 5.7 GiB did not fit, by 1.9 GiB", self.text)

    def test_gradients_that_are_on_in_one_thread(self):
        failure = self.check("request_threads", "4GiB", ["no-grad"], status=0)
        self.assertIn("each thread has its own gradient mode", failure["fix"])

    def test_activations(self):
        failure = self.check("encoder", "12GiB", ["checkpointing"])
        self.assertRegex(failure["request"]["module"], r"^layers\.\d+")
        scaling = [row["role"] for row in failure["held"] if row["scales_with_batch"]]
        self.assertEqual(scaling, ["activations"])
        total = sum(row["bytes"] for row in failure["held"])
        self.assertEqual(total, failure["figures"]["process_bytes"])


class TorchRemedies(RemedyTest):
    def test_autocasts_copies(self):
        self.check("autocast_cache", "6GiB", ["autocast-cache", "half-weights"])

    def test_logits_that_are_joined_are_no_fragmentation(self):
        failure = self.check("gathered_logits", "24GiB", ["free-stale"], grows=True)
        self.assertEqual(failure["cause"], "growth")

    def test_logits_that_fill_the_gpu_in_a_few_joins(self):
        program = PROGRAMS / "gathered_logits.py"
        failure = self.failure_in(self.record("10GiB", program, status=1)[0])
        self.assertEqual((failure["cause"], failure["request"]["shape"][0]), ("growth", 4))
        self.assertEqual(failure["remedies"][0]["name"], "free-stale")
        self.record("10GiB", program, REMEDIES="free-stale")

    def test_a_decoder_is_not_sized_from_its_encoder(self):
        failure = self.check("translator", "8GiB", ["checkpointing"])
        self.assertIn("frees at least", failure["fix"])

    def test_a_batch_of_one_gets_a_shorter_input(self):
        failure = self.check("float_logits", "8GiB", ["avoid-upcast", "limit-length"])
        self.assertNotIn("smaller-batch", [remedy["name"] for remedy in failure["remedies"]])

    def test_the_optimizers_temporaries(self):
        names = ["fused-optimizer", "half-weights", "smaller-optimizer", "train-fewer"]
        failure = self.check("optimizer", "10GiB", names)
        self.assertEqual([remedy["name"] for remedy in failure["remedies"]], names)
        parts = {"parameters": 2048, "gradients": 2048, "optimizer_state": 4097}
        self.assertLessEqual(parts.items(), self.held(failure).items())

    def test_the_optimizers_state(self):
        self.check("optimizer", "7GiB", ["half-weights", "smaller-optimizer", "train-fewer"])

    def test_the_last_steps_outputs(self):
        failure = self.check("last_logits", "8GiB", ["free-stale"])
        self.assertEqual((failure["cause"], failure["request"]["step"]), ("growth", 2))
        self.assertEqual(self.held(failure)["earlier"], 1000)

    def test_one_long_batch(self):
        failure = self.check("one_long_batch", "8GiB", ["limit-length", "smaller-batch"])
        self.assertEqual(failure["request"]["step"], 58)

    def test_a_failed_attempt(self):
        self.check("retry", "4GiB", ["free-stale"])

    def test_a_validation_with_gradients_on(self):
        self.check("validation", "4GiB", ["no-grad", "smaller-batch"])

    def test_a_loaded_checkpoint(self):
        failure = self.check("loaded_checkpoint", "1300MiB", ["free-stale"])
        self.assertIn('map_location="cpu"', failure["fix"])

    def test_weights(self):
        failure = self.check("large_weights", "4GiB", ["half-weights"])
        self.assertEqual(
            (failure["request"]["phase"], failure["request"]["step"]), ("loading", None)
        )

    def test_activations_three_ways(self):
        self.check("encoder", "12GiB", ["checkpointing", "smaller-batch", "mixed-precision"])

    def test_stages_that_had_not_run(self):
        failure = self.check("stages", "16GiB", ["smaller-batch"])
        self.assertIn("frees at least", failure["fix"])

    def test_a_list_of_named_layers(self):
        failure = self.check("named_blocks", "6GiB", ["checkpointing"])
        self.assertIn("block_*", failure["held"][0]["where"])

    def test_a_sum_that_backward_needs_is_not_detached(self):
        failure = self.check("summed_losses", "4GiB", ["free-stale"], grows=True)
        self.assertEqual(failure["keeper"]["path"], "total")
        self.assertIn("Call backward() on each part's loss", failure["fix"])

    def test_logits_before_a_loss_are_no_fragmentation(self):
        failure = self.check("large_evaluation", "16GiB", ["smaller-batch"])
        self.assertEqual(failure["cause"], "full")

    def test_ranks_that_each_have_all_the_state(self):
        self.check("ranks", "7GiB", ["shard"], gpus=2)


class TorchSampleRemedies(RemedyTest):
    def check_sample(self, sample, name, freed_by, twin=("--fixed",), **variables):
        path = SAMPLES / f"{sample}.py"
        text = path.read_text()
        memory = (re.findall(r"--memory (\S+)", text) or ["16GiB"])[0]
        gpus = int(re.findall(r"--(?:gpus|simulate) (\d)", text)[0])
        failure = self.failure_in(self.record(memory, path, status=1, gpus=gpus)[0])
        remedy = failure["remedies"][0]
        self.assertEqual((remedy["name"], remedy["needs_next"]), (name, False))
        fixed = self.record(memory, path, *twin, gpus=gpus, **variables)[0]["processes"][0]
        freed = freed_by(failure["figures"], fixed["gpus"][0])
        self.assert_promise(f"{sample}, {name}", remedy["frees_bytes"], freed)

    def test_each_sample_that_runs_out(self):
        def of_peak(figures, gpu):
            return figures["tensor_bytes"] + figures["request_bytes"] - gpu["max_tensor_bytes"]

        def of_model(_, gpu):
            path = SAMPLES / "deleted_model.py"
            roomy = self.record(ROOMY, path)[0]["processes"][0]["gpus"][0]
            return roomy["max_tensor_bytes"] - gpu["max_tensor_bytes"]

        def of_attempt(figures, gpu):
            return figures["tensor_bytes"] - gpu["end"]["tensor_bytes"]

        def of_cache(figures, gpu):
            return figures["cached_bytes"] - gpu["peak"]["cached_bytes"]

        plans = {
            "retained_graph": ("free-stale", of_peak),
            "step_outputs": ("free-stale", of_peak),
            "deleted_model": ("free-stale", of_model),
            "retry_in_handler": ("free-stale", of_attempt),
            "data_parallel_oom": ("offload", of_peak),
            "cache_starves_library": ("empty-cache", of_cache),
            "pinned_segment": ("expandable-segments", of_cache, ()),
        }
        marked = [path for path in SAMPLES.parent.rglob("*.*") if "blame: oom" in path.read_text()]
        self.assertCountEqual([path.stem for path in marked], plans)
        for sample, plan in plans.items():
            with self.subTest(sample):
                setting = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
                self.check_sample(sample, *plan, **(setting if len(plan) > 2 else {}))


class LibraryRemedies(RemedyTest):
    python = CACHE / "trainers/bin/python"

    def test_trainers_predictions(self):
        failure = self.check("trainer_predictions", "2GiB", ["free-stale"], grows=True)
        self.assertIn("eval_accumulation_steps=1", failure["fix"])

    def test_a_llama_under_one_line(self):
        failure = self.check("llama", "16GiB", ["smaller-batch"])
        self.assertIn("model.layers.*.mlp", failure["held"][0]["where"])
        self.assertRegex(self.text, r"modeling_llama.py:\d+ +down_proj = self.down_proj")

    def test_a_llama_with_lora_under_trainer(self):
        failure = self.check("llama_lora", "48GiB", ["checkpointing", "smaller-batch"])
        self.assertIn("gradient_checkpointing=True", failure["fix"])
        self.assertNotIn("mixed-precision", [remedy["name"] for remedy in failure["remedies"]])

    def test_the_same_llama_that_fails_halfway_through_its_layers(self):
        self.check("llama_lora", "40GiB", ["checkpointing", "smaller-batch"])

    def test_lightnings_precision(self):
        failure = self.check("lightning_encoder", "8GiB", ["checkpointing", "mixed-precision"])
        self.assertIn('precision="bf16-mixed"', str(failure["remedies"]))

    def test_the_settings_are_in_the_libraries_sources(self):
        packages = next(CACHE.glob("trainers/lib/*/site-packages"))
        files = "training_args", "trainer", "modeling_utils", "utils/quantization_config"
        hugging_face = "".join((packages / f"transformers/{name}.py").read_text() for name in files)
        lightning = (packages / "lightning/pytorch/trainer/trainer.py").read_text()
        lightning += (packages / "lightning/pytorch/strategies/fsdp.py").read_text()
        lightning += (packages / "lightning/fabric/plugins/precision/precision.py").read_text()
        table = (SOURCE / "analyzer/frameworks/settings.cpp").read_text().replace('\\"', "'")
        rows = re.findall(r'\{"[\w-]+",\s+(k\w+),\s+(".*?")\}', table, re.S)
        self.assertGreater(len(rows), 10)
        for library, text in rows:
            names = re.findall(r"\w+_\w+|\w+(?=[=(])|(?<=')[\w-]+(?=')|fsdp|deepspeed", text)
            self.assertTrue(names, text)
            for name in set(names) - {"batch_size"}:
                source = lightning if library == "kLightning" else hugging_face
                self.assertTrue(re.search(rf"\b{name}\b", source), f"{name} in {text}")


if __name__ == "__main__":
    unittest.main()
