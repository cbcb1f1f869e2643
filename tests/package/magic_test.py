"""The recorded kernel and `%vramtrace`, in real kernels."""

import json
import unittest
from pathlib import Path

from package import PackageTest
from scratch import CACHE

PYTHON = CACHE / "notebook/bin/python"
CLIENT = Path(__file__).resolve().parents[1] / "notebooks/client.py"


class TorchMagic(PackageTest):
    def run_cells(self, cells, *kernel, **variables):
        self.write("cells.json", json.dumps(cells))
        return self.command(PYTHON, CLIENT, "cells.json", *kernel, **variables).stdout

    def test_a_kernel_that_is_not_recorded_says_how_to_get_one(self):
        output = self.run_cells(["%load_ext vramtrace", "%vramtrace"])
        self.assertIn(f"{PYTHON} -m vramtrace install-kernel", output)

    def test_the_installed_kernel_shows_findings_and_keepers(self):
        install = [PYTHON, "-m", "vramtrace", "install-kernel"]
        self.assertIn("'h3'", self.command(*install, "--simulate=h3", status=2).stderr)
        self.command(*install, "--simulate=1")
        leak = """losses = []
for _ in range(40):
    loss = model(torch.ones(1024, 1024, device="cuda")).sum()
    loss.backward(retain_graph=True)
    losses.append(loss)"""
        cells = ["%vramtrace", "import torch; model = torch.nn.Linear(1024, 1024).cuda()", leak]
        cells += ["%vramtrace", "del losses, loss", "print('LATER')", "%vramtrace --at end"]
        output = self.run_cells(cells, "vramtrace", PYTHONPATH="")
        first, later = output.split("LATER")
        self.assertIn("has not used a GPU so far", first)
        self.assertRegex(first, r"Memory grows by 4.0 MiB a step.*\n +Kept by losses")
        self.assertRegex(
            first, r"What keeps the memory now.*\n.*\n +1\d\d MiB  losses.*a list of 40"
        )
        self.assertIn("Cell In[3]:5", first)
        self.assertNotIn("killed", first)
        self.assertNotIn("losses", later.split("What keeps the memory now")[1])


if __name__ == "__main__":
    unittest.main()
