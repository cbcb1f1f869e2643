"""A transformer of 24 layers with RoPE and SwiGLU, from plain operators. Gives the MiB reserved.

Its products are einsums, and its AdamW replaces each tensor of state at every step.
"""

import math

import torch
from torch import nn

WIDTH, HEADS, WORDS, BATCH = 1024, 16, 10000, 4


def weights(*shapes):
    return nn.ParameterList(torch.empty(shape, device="cuda") for shape in shapes)


def product(x, weight):
    return torch.einsum("...i,oi->...o", x, weight)


def norm(x, gain):
    x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)
    return gain * x


def below_maximum(x):
    return x - x.max(-1, keepdim=True).values


def softmax(x):
    lowered = below_maximum(x)
    raised = lowered.exp()
    return raised / raised.sum(-1, keepdim=True)


def rotate(x, cos, sin):
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.cat([cos * even - sin * odd, sin * even + cos * odd], -1)


def attend(x, matrices, angles):
    q, k, v = (product(x, one).unflatten(-1, (HEADS, -1)).transpose(1, 2) for one in matrices[:3])
    q = rotate(q, *angles)
    k = rotate(k, *angles)
    places = torch.arange(x.shape[1], device="cuda")
    scores = torch.einsum("...qd,...kd->...qk", q, k) / 8
    scores = torch.where(places[:, None] >= places, scores, -math.inf)
    mixed = torch.einsum("...qk,...kd->...qd", softmax(scores), v)
    del scores
    return product(mixed.transpose(1, 2).flatten(2), matrices[3])


def swish(x):
    return x * x.sigmoid()


def layer(x, own, angles):
    *attention, gate, down, up, first_gain, second_gain = own
    attended = attend(norm(x, first_gain), attention, angles)
    x = x + attended
    normal = norm(x, second_gain)
    return x + product(swish(product(normal, gate)) * product(normal, up), down)


@torch.no_grad()
def adam_step(model, state):
    for weight in model.parameters():
        gradient = weight.grad
        weight -= 1e-5 * weight
        mean = state.get((weight, 1), torch.zeros_like(gradient))
        square = state.get((weight, 2), torch.zeros_like(gradient))
        new_mean = 0.9 * mean + 0.1 * gradient
        new_square = 0.999 * square + 0.001 * gradient.square()
        weight -= 1e-3 * new_mean / (new_square.sqrt() + 1e-8)
        state[weight, 1], state[weight, 2] = new_mean, new_square


def figure(work, length, precision="float32"):
    length = int(length)
    wide = [(4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    model = nn.ModuleList([weights((WORDS, WIDTH))])
    angles = torch.empty(2, length, WIDTH // HEADS // 2, device="cuda")
    model.extend(weights(*[(WIDTH, WIDTH)] * 4, *wide, WIDTH, WIDTH) for _ in range(24))
    model.append(weights(WIDTH, (WORDS, WIDTH)))
    batches = torch.randint(WORDS, (6, BATCH, length), device="cuda")
    state = {}

    def logits_of(ids):
        x = embedded = model[0][0][ids, :]  # noqa: F841 - the source keeps it too.
        for own in model[1:-1]:
            x = layer(x, own, angles)
        return product(norm(x, model[-1][0]), model[-1][1])

    def loss_of(logits, ids):
        lowered = below_maximum(logits)
        surprise = -(lowered - lowered.exp().sum(-1, keepdim=True).log())
        return surprise.gather(-1, ids[..., None]).mean()

    for ids in batches:
        autocast = torch.autocast("cuda", torch.bfloat16, enabled=precision == "amp")
        with torch.inference_mode(work == "infer"), autocast:
            if work == "infer":
                logits_of(ids)
                continue
            logits = logits_of(ids)
            loss = loss_of(logits, ids)
        loss.backward()
        adam_step(model, state)
        model.zero_grad()
    return torch.cuda.memory_reserved() / 2**20
