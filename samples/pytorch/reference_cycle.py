"""Each request points back at itself, so its tensor waits for the cycle collector.

The collector counts Python objects, not GPU bytes, and sees no reason to run.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/reference_cycle.py
"""

import gc
import sys

import torch

FIXED = "--fixed" in sys.argv


class Request:
    def __init__(self):
        self.features = torch.randn(2048, 1024, device="cuda")  # blame: growth by 8 MiB a step
        if not FIXED:
            self.on_timeout = self.cancel  # stores

    def cancel(self):
        self.features = None


torch.cuda.init()
gc.collect()  # Without this, when the collector next runs would depend on the imports.
for index in range(50):
    Request().features.mean()

# keeper: <Request>.features
# fix: break the reference cycle: <Request>.on_timeout
