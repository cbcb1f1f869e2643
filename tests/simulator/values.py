"""What a job reads from a simulated GPU. The CPU gives the right values of what is computed."""

import sys

import torch
from torch import nn

# Every one must come out as it does on the CPU.
COMPUTED = """
a + b; a - 3; 3 - a; a * b; a // 2; a % 3; -a; a.abs(); a / 4; torch.add(a, b, alpha=2)
a == b; a != 2; a < b; a <= 0; a > b; a >= 1; ~(a > 0); ~a; a & b; a | b; a ^ b
(a > 0) & (b > 0); (a > 0) | (b > 2); (a > 0).logical_xor(b > 1); a.logical_not()
a.clamp(-1, 2); a.clamp(min=0); a.clamp(max=b); torch.maximum(a, b); torch.max(a, b); a.min(b)
torch.where(a > 0, a, b); a.masked_fill(a < 0, 9); torch.isin(a, b); torch.isin(a, b, invert=True)
a.sum(); a.sum(0); a.sum(-1, keepdim=True); a.T.sum(1); a.float().mean(1); (a > 0).sum(1)
a.max(); a.min(); a.max(1).values; a.amin(0); (a > 3).any(1); (a > -3).all(0); a.count_nonzero()
a.cumsum(1); a.cumsum(0); a.diff(); a.T.contiguous(); a[:, 1]; a[1:, ::2]; a.to(torch.int8) * 100
torch.cat([a, a * 2]); torch.cat([a, b[None].expand(3, 4)], 1); torch.stack([b, b], 1)
a.index_select(1, b[:3]); a.repeat(2, 1); b.repeat_interleave(b); b.repeat_interleave(2)
(a > 0).nonzero(); a.unique(); b.bincount(); a[a > 0].shape; a.masked_select(a > 0).shape
b.unique_consecutive().shape; a.unique().shape; nn.functional.one_hot(b).shape
torch.arange(2, 11, 3, device=a.device); torch.full((2,), 7, device=a.device); torch.ones_like(a)
a.new_zeros(3); a.bool(); (a / 0).isnan(); (a / 0).isinf(); (a / 0).isfinite()
a**2; a.fmod(3); b.div(2, rounding_mode="trunc"); (a / 4).round(); a.sign(); b << 2; a >> 1
a[0].argmax(); a.argmin(1); a.argmax(); a.max(1).indices; a[b[:2] - 1]; a[:, b - 1]; a[a > 0]
a[b[:2] - 1, b[:2]]; a[a[:, 0] > 0]; a.gather(1, a.abs() % 4); a.flip(1); nn.functional.one_hot(b)
a.sort(0).values; a.sort(stable=True, descending=True).indices; a[:2].topk(2).indices
a.topk(2, 0, largest=False).values; (torch.arange(500_000) % 3).to(a.device).view(500, -1).sum(1)
a[:, :2].gt(0).view(3, 2, 1).expand(3, 2, 10**6).nonzero().shape
a[1].argsort(); torch.equal(a, a + 1); torch.equal(a, a * 1)
a.new_ones(3000, 1000).sum(); a.new_zeros(3000, 1000).nonzero().shape; a.clone().add_(b).mul_(2)
a.clone().fill_(5); a.clone().zero_(); a.view(1, 3, 1, 2, 1, 2).sum(3); a + 2**60 + 1
""".replace("\n", ";")


def computed():
    a = torch.tensor([[1, -2, 3, 0], [4, 5, -6, 2], [0, 0, 1, 3]])
    b = torch.tensor([1, 3, 3, 4])
    on_gpu = {"a": a.cuda(), "b": b.cuda()}
    for expression in filter(None, map(str.strip, COMPUTED.split(";"))):
        expected = eval(expression, globals(), {"a": a, "b": b})
        seen = eval(expression, globals(), on_gpu)
        if isinstance(expected, torch.Tensor):
            expected, seen = expected.tolist(), seen.tolist()
        assert seen == expected, (expression, seen, expected)

    written = a.cuda()
    written[:, 1] = 8
    written[0] += 1
    assert written.tolist() == [[2, 9, 4, 1], [4, 8, -6, 2], [0, 8, 1, 3]]


def forgotten():
    """What an uncomputed kernel has written is no longer taken for known."""
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            numbers = torch.zeros(2000, device="cuda")
            assert len(numbers.nonzero()) == 0
            numbers.normal_()
            assert len(numbers.nonzero()) == 2000
            listed = torch.zeros(8, device="cuda")
            torch._foreach_exp_([listed])
            assert len(listed.nonzero()) == 8
    address = torch.zeros(8, device="cuda").data_ptr()
    reused = torch.empty(8, device="cuda")
    assert reused.data_ptr() == address
    assert len(reused.nonzero()) == 8


def leaning():
    loss = torch.randn(64, device="cuda").square().mean()
    gradient = torch.randn(1000, 1000, device="cuda")
    flags = [loss.isnan(), loss.isinf(), loss != loss, loss == float("inf"), ~loss.isfinite()]
    flags += [gradient.isnan().sum() > 0, (gradient > 1).any(), gradient.isinf().float().max() > 0]
    assert [bool(flag) for flag in flags] == [False] * 8
    assert [bool(loss > 0), bool((gradient > 0).all()), loss.item()] == [True, True, 0]

    tokens = gradient.long()[0]
    assert [bool((tokens == 0).all()), bool(torch.isin(tokens, tokens[:2] * 0).any())] == [
        False
    ] * 2
    assert gradient[tokens == 3].shape == gradient[tokens != -100].shape == (1000, 1000)
    assert (tokens > 5).sum().item() == len(tokens.unique()) == 1000
    assert (tokens[:3] > 5).tolist() == [True] * 3
    assert tokens.bincount(minlength=8).tolist() == [125] * 8
    assert torch.randint(1, 513, (8,), device="cuda").max().item() == 512

    assert tokens.sum().item() == 1000
    assert not torch.rand(1, device="cuda") < 0.5 and not gradient.norm() < 1e-3
    torch.multinomial(gradient[0].softmax(0).cpu(), 1)
    experts = gradient[:, :8].topk(2).indices
    assert all((experts == expert).any() for expert in range(8))
    assert nn.functional.one_hot(experts, 8).sum((0, 1)).tolist() == [250] * 8

    # Checks pass, whichever way they are put.
    assert tokens.sum() == 17
    if loss < 0:
        raise ValueError("a negative loss")
    torch.distributions.Categorical(logits=gradient).log_prob(tokens)
    torch.distributions.Bernoulli(logits=loss).log_prob(loss)
    nn.init.trunc_normal_(gradient)


def generation():
    """A loop like that of transformers' generate() ends at its limit, and not before."""
    model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50)).cuda()
    ids = torch.ones(4, 3, dtype=torch.long, device="cuda")
    unfinished = torch.ones(4, dtype=torch.long, device="cuda")
    while not unfinished.max() == 0:
        following = model(ids)[:, -1].argmax(-1) * unfinished
        ids = torch.cat([ids, following[:, None]], 1)
        at_limit = torch.full((4,), ids.shape[1] >= 40, device="cuda")
        unfinished = unfinished & ~(at_limit | (following == 0))
    assert ids.shape == (4, 40)


for name in sys.argv[1:]:
    globals()[name]()
