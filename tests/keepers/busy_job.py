"""busy_job.py CENSUSES [--ddp]: takes censuses beside threads that do all that a job may.

It prints how many it took, and exits while it is taking more.
"""

import ctypes
import os
import signal
import sys
import threading
import time
import warnings

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

warnings.simplefilter("ignore")
CENSUSES = int(sys.argv[1])
IS_DDP = "--ddp" in sys.argv
DEVICE = int(os.environ.get("LOCAL_RANK", 0))
census = ctypes.CDLL(None).vramtrace_census
stop = threading.Event()
failures = []
threading.excepthook = failures.append


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.extra = [x.detach()]
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def new_model():
    return nn.Sequential(nn.Linear(1024, 1024), nn.Tanh(), nn.Linear(1024, 1024)).cuda()


def batch():
    return torch.ones(16384, 1024, device="cuda")


def free_graphs(model):
    model(batch()).square().sum().backward(create_graph=True)
    model.zero_grad()


def keep_graphs(model, kept=[]):  # noqa: B006
    kept.append(checkpoint(model, Doubled.apply(model(batch())), use_reentrant=False).mean())
    kept[-1].register_hook(lambda gradient: gradient)
    if len(kept) > 30:
        sum(kept[:10]).backward()
        del kept[:10]


# New streams come from a pool, so one would sooner or later be NCCL's.
capturing = torch.cuda.Stream(DEVICE, priority=-1)


def capture(_):
    graph, static = torch.cuda.CUDAGraph(), torch.ones(8, device="cuda")
    with torch.cuda.stream(capturing):
        graph.capture_begin(capture_error_mode="thread_local")
        static.add_(1)
        time.sleep(0.02)
        graph.capture_end()
    graph.replay()


def fork(_):
    child = os.fork()
    if child == 0:
        os._exit(census())
    assert os.waitpid(child, 0)[1] == 0
    time.sleep(0.5)


def run_out(_):
    try:
        torch.empty(1 << 40, device="cuda")
    except torch.OutOfMemoryError:
        time.sleep(0.3)


def repeat(task):
    torch.cuda.set_device(DEVICE)
    model = new_model()
    while not stop.is_set():
        task(model)


def compute(steps):
    generator = torch.Generator().manual_seed(0)
    weight = torch.ones(16, requires_grad=True)
    for step in range(steps):
        (weight * torch.rand(16, generator=generator)).sin().sum().backward()
        weight.data -= 0.01 * weight.grad
    return weight.sum().item()


def ask():
    while taken[0] < CENSUSES:
        taken[0] += census()


torch.cuda.set_device(DEVICE)
main_model = new_model()
if IS_DDP:
    dist.init_process_group("nccl", device_id=torch.device("cuda", DEVICE))
    main_model = nn.parallel.DistributedDataParallel(main_model)
    hosts = dist.new_group(backend="gloo")
optimizer = torch.optim.Adam(main_model.parameters())
expected = compute(5)
taken = [0]
tasks = (free_graphs, keep_graphs, capture, fork, run_out)
threads = [threading.Thread(target=repeat, args=(task,)) for task in tasks]
for thread in [*threads, threading.Thread(target=ask, daemon=True)]:
    thread.start()

try:
    is_done = torch.zeros(1)
    while not is_done and not failures:
        main_model(batch()).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        assert compute(5) == expected
        try:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(10)
            raise AssertionError("Ctrl-C was swallowed")
        except KeyboardInterrupt:
            is_done[0] = taken[0] >= CENSUSES
        if IS_DDP:
            dist.all_reduce(is_done, dist.ReduceOp.MIN, group=hosts)
finally:
    stop.set()
    for thread in threads:
        thread.join()
assert not failures, failures
if IS_DDP:
    dist.destroy_process_group()
print(taken[0])
CENSUSES = sys.maxsize
threading.Thread(target=ask, daemon=True).start()
