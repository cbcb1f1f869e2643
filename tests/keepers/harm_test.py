"""Forced censuses must not crash a job, hang it or change what it computes."""

import unittest
from pathlib import Path

from scratch import TORCH_PYTHON, VRAMTRACE, ScratchTest

TORCHRUN = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2".split()


class Harm(ScratchTest):
    def check(self, censuses, ranks):
        launcher, options = (TORCHRUN, ["--ddp"]) if ranks > 1 else ([], [])
        job = self.command(
            *(VRAMTRACE, "run", "--no-report", "--simulate", str(ranks), "-o", "trace", "--"),
            *(TORCH_PYTHON, *launcher, Path(__file__).with_name("busy_job.py")),
            *(str(censuses), *options),
            GLOO_SOCKET_IFNAME="lo",
            OMP_NUM_THREADS="1",
        )
        self.assertEqual(job.stdout.count(str(censuses)), ranks)
        self.assertEqual(self.report("trace")["warnings"], [])


class TorchCensusDoesNoHarm(Harm):
    def test_alone(self):
        self.check(50, ranks=1)


class TenThousandCensuses(Harm):
    def test_alone(self):
        self.check(5000, ranks=1)

    def test_under_ddp(self):
        self.check(2500, ranks=2)


if __name__ == "__main__":
    unittest.main()
