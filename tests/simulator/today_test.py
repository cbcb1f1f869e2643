"""Types of GPU, and the libraries that today's jobs use. Each program checks what it sees."""

import unittest
from pathlib import Path

from scratch import CACHE, TORCH_PYTHON, VRAMTRACE, ScratchTest

HERE = Path(__file__).parent
ATTENTION = """
import torch
gpu = torch.cuda.get_device_properties(torch.cuda.device_count() - 1)
parts = [torch.randn(8, 16, 2048, 64, device="cuda").bfloat16().requires_grad_() for _ in "qkv"]
before = torch.cuda.memory_allocated()
mixed = torch.nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
mixed.sum().backward()
torch.rand(10**5, device="cuda").sort()
print(torch.cuda.device_count(), gpu.major, gpu.minor, gpu.multi_processor_count,
      gpu.total_memory >> 20, type(mixed.grad_fn).__name__,
      (torch.cuda.max_memory_allocated() - before) >> 30)
"""


class Simulated(ScratchTest):
    def simulate(self, gpus, *words):
        variables = {"TMPDIR": str(self.here), "HOME": str(self.here), "HF_HUB_OFFLINE": "1"}
        variables["HF_HUB_DISABLE_TELEMETRY"] = "1"
        return self.command(VRAMTRACE, "simulate", "--gpus", gpus, "--", *words, **variables).stdout


class TorchGpuTypes(Simulated):
    def test_the_capability_decides_the_attention(self):
        for gpus, expected in (
            ("T4", "1 7 5 40 15095 ToCopyBackward0 8"),
            ("2", "2 8 0 108 16384 ScaledDotProductFlashAttentionBackward0 0"),
            ("h100:8", "8 9 0 132 81080 ScaledDotProductCudnnAttentionBackward0 0"),
        ):
            self.assertEqual(self.simulate(gpus, TORCH_PYTHON, "-c", ATTENTION).strip(), expected)


class Compilers(Simulated):
    def test_inductor_and_triton(self):
        self.simulate("h100", CACHE / "torch-cu13/bin/python", HERE / "compiled.py")


class TodaysLibraries(Simulated):
    python = CACHE / "trainers/bin/python"

    def test_generate(self):
        self.simulate("h100", self.python, HERE / "libraries/generate.py")

    def test_trl(self):
        for trainer in ("sft", "grpo"):
            self.simulate("h100", self.python, HERE / "libraries/trl_steps.py", trainer)

    def test_deepspeed(self):
        torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
        torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        self.simulate("a100:2", self.python, *torchrun, HERE / "libraries/deepspeed_steps.py")


if __name__ == "__main__":
    unittest.main()
