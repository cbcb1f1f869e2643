"""A reference cycle in a long run: memory climbs until the collector runs, again and again.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/collector_sawtooth.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv

encoder = torch.nn.Linear(256, 1024).cuda().requires_grad_(False)
tokens = torch.randn(512, 256, device="cuda")

for index in range(3000):
    request = {"fields": [[] for _ in range(20)]}
    request["features"] = encoder(tokens)  # blame: growth on GPU 0 (collector)
    if not FIXED:
        request["parent"] = request  # stores

# keeper: <dict>["features"]
# fix: break the reference cycle: <dict>["parent"]
