"""torch.compile with CUDA graphs, and a Triton kernel that tunes itself."""

import torch
import triton
import triton.language as tl

model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU()).cuda()
fast = torch.compile(model, mode="reduce-overhead")
optimizer = torch.optim.Adam(model.parameters())
for _ in range(5):
    fast(torch.randn(64, 256, device="cuda")).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
assert any(segment["segment_pool_id"] != (0, 0) for segment in torch.cuda.memory_snapshot())


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=[])
@triton.jit
def fill(out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), 1)


numbers = torch.zeros(128, device="cuda")
weights = torch.ones(6, device="cuda", requires_grad=True)
chosen = weights[torch.arange(6, device="cuda") % 3 == 0]
fill[(1,)](numbers)
chosen.sum().backward()  # The mask must select as many as it did before.
assert len(numbers.nonzero()) == 128, "after a kernel of the job's own, no value is known"
