"""Each DataLoader worker selects the job's GPU, and so holds a context that it never uses.

Run it:
    vramtrace run --simulate 1 -- python samples/pytorch/loader_workers.py
"""

import sys

import torch
from torch.utils.data import DataLoader

FIXED = "--fixed" in sys.argv


def start_worker(index):
    torch.set_num_threads(1)
    if not FIXED:
        torch.cuda.set_device(0)  # blame: idle-context on GPU 0 in 2 processes


if __name__ == "__main__":
    loader = DataLoader(
        range(400),
        batch_size=8,
        num_workers=2,
        worker_init_fn=start_worker,
        multiprocessing_context="spawn",
    )
    embedding = torch.nn.Embedding(400, 256, device="cuda")
    for tokens in loader:
        embedding(tokens.cuda()).tanh()

# fix: only in the processes that use a GPU
