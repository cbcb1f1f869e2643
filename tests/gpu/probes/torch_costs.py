"""Measures what PyTorch's first use of each library takes, beyond the tensors that it returns."""

import torch
from bindings import answer
from torch import nn


def outside_the_allocator():
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def measure(name, operation, *shape, dtype=torch.float32):
    """Modules and handles; workspaces that stay; and those that live only during the call."""
    argument = torch.empty(*shape, dtype=dtype, device="cuda")
    outside, before = outside_the_allocator(), torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = operation(argument)
    passing = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del result
    for part, size in (
        ("modules and handles", outside_the_allocator() - outside),
        ("lasting workspace", torch.cuda.memory_allocated() - before),
        ("passing workspace", passing),
    ):
        answer(group=name, name=part, unit="bytes", value=size)


def attention(tokens):
    return nn.functional.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)


linear, convolution = nn.Linear(4096, 4096).cuda(), nn.Conv2d(64, 64, 3).cuda()
measure("a first kernel", torch.ones_like, 1024)
measure("sort", torch.sort, 1 << 20)
measure("a matrix product", lambda matrix: matrix @ matrix, 4096, 4096)
measure("Linear(4096, 4096)", linear, 4096, 4096)
measure("Conv2d(64, 64, 3) of 32 x 56 x 56", convolution, 32, 64, 56, 56)
torch.backends.cudnn.benchmark = True
measure("the same of 33, with cudnn.benchmark", convolution, 33, 64, 56, 56)
measure("attention of 8 x 16 x 2048 x 64", attention, 8, 16, 2048, 64, dtype=torch.float16)
measure("LSTM(512, 512, 2) of 128 x 32", nn.LSTM(512, 512, 2).cuda(), 128, 32, 512)
