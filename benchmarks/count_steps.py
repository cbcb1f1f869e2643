"""Runs the launch-bound loop under callgrind, which then counts every thread's instructions."""

import os
import subprocess
import time

from torch_worker import WORKLOADS

ROUNDS = 3


def count(switch: str) -> None:
    # The writer empties the ring every two seconds.
    time.sleep(5)
    command = ["callgrind_control", f"--instr={switch}", str(os.getpid())]
    subprocess.run(command, check=True, capture_output=True)


for _ in range(ROUNDS):
    WORKLOADS["mlp"]()
count("on")
for _ in range(ROUNDS):
    WORKLOADS["mlp"]()
count("off")
