"""Models of real sizes get an answer in a few trials, and in a laptop's memory."""

import json
import resource
import unittest
from pathlib import Path

from scratch import CACHE, MIB, VRAMTRACE, ScratchTest

JOB = (CACHE / "trainers/bin/python", Path(__file__).parent / "language_model.py")


class LargeModels(ScratchTest):
    def test_answers(self):
        for model, parameters, width in (("gpt2", 124.4e6, 4), ("llama-lora", 8.03e9, 2)):
            fit = (VRAMTRACE, "fit", "--gpus", "h100", "--json", "--", *JOB, model, "{}")
            answer = json.loads(self.command(*fit).stdout)
            self.assertLessEqual(len(answer["trials"]), 8)
            self.assertGreater(answer["peak_bytes"], 0.85 * answer["capacity_bytes"])
            weights = answer["peak"]["tensor_roles"]["parameters"]
            self.assertAlmostEqual(weights / (parameters * width), 1, delta=0.02)
            self.assertEqual(answer["warnings"], [])
        self.assertLess(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10, 4096 * MIB)


if __name__ == "__main__":
    unittest.main()
