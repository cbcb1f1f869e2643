"""A task that starts a worker for each GPU. The second worker of node2 also opens GPU 0."""

import socket

import torch


def work(gpu, barrier):
    if gpu == 1 and socket.gethostname() == "node2":
        torch.cuda.synchronize()  # too early
    torch.cuda.set_device(gpu)
    model = torch.nn.Linear(1024, 1024, device="cuda")
    barrier.wait()
    for step in range(60):
        model(torch.ones(8, 1024, device="cuda")).sum().backward()


barrier = torch.multiprocessing.get_context("fork").Barrier(2)
torch.multiprocessing.start_processes(work, (barrier,), nprocs=2, start_method="fork")
