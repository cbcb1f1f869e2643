"""A GPT-2 of 124M parameters from plain operators, tuned in stages. Gives the GiB reserved.

The source has ten stages, each on top of the last: 1 makes the mask in each call, 3 fuses AdamW,
5 is bfloat16, 6 takes PyTorch's norm and GELU, 7 its attention, 8 compiles, 9 pads the vocabulary
and 10 has a batch of 32 instead of 8.
"""

import math

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, LENGTH, DROPOUT = 768, 12, 1024, 0.1


class PlainNorm(nn.LayerNorm):
    def forward(self, x):
        mean, variance = x.mean(-1, keepdim=True), x.var(-1, keepdim=True, correction=0)
        normal = (x - mean) / (variance + self.eps).sqrt()
        return self.weight * normal + self.bias


class PlainGelu(nn.Module):
    def forward(self, x):
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())


class PlainAttention(nn.Module):
    def __init__(self, keeps_mask):
        super().__init__()
        self.inputs = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.out = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("future", torch.empty(LENGTH, LENGTH) if keeps_mask else None)

    def forward(self, x):
        length = x.shape[1]
        k, q, v = (part(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in self.inputs)
        scores = q @ k.mT
        if self.future is None:
            future = torch.ones(length, length, dtype=torch.bool, device="cuda").triu(1)
        else:
            future = self.future.bool()[:length, :length]
        weights = (scores.masked_fill_(future, -math.inf) / 8).softmax(-1)
        weights = functional.dropout(weights, DROPOUT, self.training)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class FusedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.inputs = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        parts = self.inputs(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            *parts, dropout_p=DROPOUT * self.training, is_causal=True
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


class Residual(nn.Sequential):
    def forward(self, x):
        return super().forward(x) + x


class Gpt(nn.Module):
    def __init__(self, stage, words):
        super().__init__()
        norm = nn.LayerNorm if stage >= 6 else PlainNorm
        self.words, self.places = nn.Embedding(words, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.body = nn.Sequential(nn.Dropout(DROPOUT))
        for _ in range(12):
            attention = FusedAttention() if stage >= 7 else PlainAttention(stage == 0)
            gelu = nn.GELU("tanh") if stage >= 6 else PlainGelu()
            wide = (nn.Linear(WIDTH, 4 * WIDTH), gelu, nn.Linear(4 * WIDTH, WIDTH))
            self.body.append(Residual(norm(WIDTH), attention, nn.Dropout(DROPOUT)))
            self.body.append(Residual(norm(WIDTH), *wide, nn.Dropout(DROPOUT)))
        self.body.extend([norm(WIDTH), nn.Linear(WIDTH, words, bias=False)])

    def forward(self, ids):
        words, places = self.words(ids), self.places(torch.arange(ids.shape[1], device="cuda"))
        return self.body(words + places)


def figure(stage):
    stage = int(stage)
    with torch.device("meta"):
        model = Gpt(stage, 50304 if stage >= 9 else 50257)
    model.to_empty(device="cuda")
    if stage >= 5:
        model.bfloat16()
    if stage >= 8:
        model = torch.compile(model)
    optimizer = torch.optim.AdamW(model.parameters(), fused=stage >= 3 or None)

    def loss():
        ids, labels = (torch.ones(32 if stage == 10 else 8, LENGTH).long().cuda() for _ in range(2))
        return functional.cross_entropy(model(ids).flatten(0, 1), labels.flatten())

    for step in range(6):
        optimizer.zero_grad()
        last = loss()
        last.backward()
        optimizer.step()
        if step % 3 == 0:
            model.eval()
            with torch.no_grad():
                print(loss().item(), loss().item())
            model.train()
    return torch.cuda.memory_reserved() / 2**30
