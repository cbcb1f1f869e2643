"""`vramtrace fit`, and the warnings about made-up values that it shares with a report."""

import json
import re
import signal
import subprocess
import time
import unittest
from pathlib import Path

from scratch import MIB, TORCH_PYTHON, VRAMTRACE, ScratchTest

HERE = Path(__file__).parent
TRAIN = (TORCH_PYTHON, HERE / "train.py")
SAMPLE = 64 * MIB


class FitTest(ScratchTest):
    def setUp(self):
        super().setUp()
        (self.here / "tmp").mkdir()
        self.environment["TMPDIR"] = str(self.here / "tmp")
        self.environment["CUDA_VISIBLE_DEVICES"] = ""  # As on a login node.

    def fit(self, gpus, *words, status=0):
        result = self.command(VRAMTRACE, "fit", "--gpus", gpus, *words, status=status)
        self.expect_nothing_left()
        return result

    def answer(self, gpus, *words, status=0):
        return json.loads(self.fit(gpus, "--json", *words, status=status).stdout)

    def survivors(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if (process / "cwd").resolve(strict=True) == self.here:
                    found.append((process / "cmdline").read_bytes())
            except OSError:
                continue
        return found

    def expect_nothing_left(self):
        self.assertEqual(self.survivors(), [])
        self.assertEqual(list(self.here.rglob("*")), [self.here / "tmp"])


class FitWithoutSteps(FitTest):
    def test_bad_options_name_the_cause(self):
        for words, cause in (
            (["h1000"], "t4, v100, l4"),
            (["h100:0"], "give 1 to 64"),
            (["h100", "--steps", "0"], "--steps '0'"),
            (["t4", "--margin", "16GiB"], "leaves nothing"),
            (["t4", "--allow-writes", "nowhere"], "no such folder"),
        ):
            self.assertIn(cause, self.fit(*words, "--", "true", status=2).stderr)

    def test_a_job_with_no_step_is_no_fit(self):
        result = self.fit("t4", "--", "echo", "size={}", status=2)
        self.assertIn("made no step", result.stdout)
        self.assertIn("size=2", result.stderr)

    def test_a_missing_command_is_another_failure(self):
        self.assertIn("not found", self.fit("t4", "--", "no-such-program", status=2).stderr)

    def test_a_child_from_before_is_left_alone(self):
        script = f"exec {VRAMTRACE} fit --gpus t4 -- true > >(cat)"
        self.assertIn("made no step", self.command("bash", "-c", script, status=2).stdout)

    def test_an_interruption_leaves_nothing(self):
        job = ["sh", "-c", "setsid sleep 600 & sleep 601"]
        with subprocess.Popen(
            [VRAMTRACE, "fit", "--gpus", "1", "--", *job], cwd=self.here, env=self.environment
        ) as fit:
            while sum(one.startswith(b"sleep") for one in self.survivors()) < 2:
                self.assertIsNone(fit.poll())
                time.sleep(0.05)
            fit.terminate()
        self.assertEqual(fit.returncode, -signal.SIGTERM)
        self.expect_nothing_left()


class TorchFit(FitTest):
    def test_the_largest_batch(self):
        answer = self.answer("T4", "--", *TRAIN, "{}")
        # By hand: the T4's memory, less 3%, its context, two cuBLAS handles and two segments.
        largest = int(15095 * 0.97 - 140 - 2 * 8 - 20 - 2) // 64
        self.assertEqual((answer["fits"], answer["value"], answer["steps"]), (True, largest, 10))
        self.assertEqual(answer["capacity_bytes"], 15095 * MIB)
        self.assertAlmostEqual(answer["peak_bytes"], largest * SAMPLE + 170 * MIB, delta=20 * MIB)
        fits = {trial["value"]: trial["fits"] for trial in answer["trials"]}
        self.assertEqual((fits[largest], fits[largest + 1]), (True, False))
        self.assertLessEqual(len(fits), 8)
        self.assertEqual(answer["warnings"], [])

    def test_under_torchrun_the_fullest_gpu_decides(self):
        torchrun = [TORCH_PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        answer = self.answer("h100:2", "--steps", "3", "--", *torchrun, TRAIN[1], "100", "ranks")
        self.assertEqual((answer["fits"], answer["value"], answer["steps"]), (True, None, 3))
        self.assertAlmostEqual(answer["peak_bytes"], 200 * SAMPLE + 900 * MIB, delta=64 * MIB)


class TorchFitEndings(FitTest):
    def test_only_the_steps_that_were_asked_for_count(self):
        job = ["--", *TRAIN, "20", "long-sixth"]
        text = self.fit("t4", "--steps", "5", *job).stdout
        self.assertRegex(text, r"the job fits one T4(.|\n)*5 steps\. Later steps and phases")
        text = self.fit("t4", *job, status=1).stdout
        self.assertIn("does not fit one T4: it needs about 26.4 GiB", text)
        self.assertRegex(text, r"Out of memory on GPU 0(.|\n)*train\.py:\d+\n +data = ")

    def test_a_caught_failure_does_not_fit(self):
        answer = self.answer("t4", "--", *TRAIN, "300", "catches", status=1)
        self.assertAlmostEqual(answer["peak_bytes"], 300 * SAMPLE + 170 * MIB, delta=20 * MIB)

    def test_another_failure_comes_with_its_output(self):
        result = self.fit("t4", "--", *TRAIN, "{}", "fails", status=2)
        self.assertIn("at 2, the job failed with status 1", result.stdout)
        self.assertIn("the loader broke", result.stderr)
        self.assertNotIn("\x1b", result.stderr)

    def test_a_step_is_the_optimizers(self):
        text = self.fit("t4", "--steps", "3", "--", *TRAIN, "1", "accumulates").stdout
        self.assertIn("3 steps (12 backward passes)", text)

    def test_a_growing_cache_is_followed_to_its_end(self):
        answer = self.answer("t4", "--steps", "3", "--", TORCH_PYTHON, HERE / "infer.py", "300")
        self.assertGreater(answer["peak_bytes"], (300 + 140) * MIB)
        self.assertIn("no training", *answer["warnings"])

    def test_convolutional_inference_is_doubtful(self):
        answer = self.answer("t4", "--steps", "4", "--", TORCH_PYTHON, HERE / "infer.py", "images")
        self.assertEqual(answer["steps"], 4)
        self.assertRegex(answer["warnings"][0], "doubtful.*cuDNN")


class TorchCaveats(ScratchTest):
    def warnings(self, case):
        script = HERE / "doubts.py"
        self.command(
            VRAMTRACE, "run", "--simulate", "1", "-o", case, "--", TORCH_PYTHON, script, case
        )
        warnings = self.report(case)["warnings"]
        lines = enumerate(script.read_text().splitlines(), 1)
        self.assertEqual(
            [int(line) for line in re.findall(r"doubts\.py:(\d+)", " ".join(warnings))],
            [number for number, line in lines if line.endswith(f"# {case}")],
            warnings,
        )
        return warnings

    def test_logging_is_no_cause(self):
        self.assertEqual(self.warnings("logs"), [])

    def test_made_up_sizes_and_saved_tensors(self):
        sizes, saved = self.warnings("sizes")
        self.assertIn("made up", sizes)
        self.assertIn("garbage", saved)

    def test_weights_that_are_never_trained(self):
        self.assertIn("never had a gradient", *self.warnings("idle"))

    def test_a_skipped_step(self):
        self.assertIn("never stepped", *self.warnings("skips"))


if __name__ == "__main__":
    unittest.main()
