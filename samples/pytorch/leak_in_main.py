"""A leak into a local list. It is all freed when main() returns, so nothing is left at exit.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/leak_in_main.py
"""

import sys

import torch

FIXED = "--fixed" in sys.argv


def main():
    step_forward = torch.nn.Linear(1024, 1024).cuda().requires_grad_(False)
    state = torch.randn(1024, 1024, device="cuda")
    trajectory = []
    for step in range(50):
        state = step_forward(state)  # blame: growth by 4 MiB a step
        trajectory.append(state.mean().item() if FIXED else state)  # stores
    print(len(trajectory), "steps")


if __name__ == "__main__":
    main()

# keeper: trajectory[*]
# fix: a number (.item()) in trajectory
