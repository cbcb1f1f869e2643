"""Each case marks the lines that the report's warnings must name. Argument: the case."""

import sys

import torch

model = torch.nn.Linear(64, 64).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)


def scores():
    return model(torch.randn(32, 64, device="cuda"))


def logs():
    for _ in range(3):
        out = scores()
        labels = torch.randint(64, (32,)).cuda()
        loss = torch.nn.functional.cross_entropy(out, labels)
        if not torch.isfinite(loss):
            continue
        loss.backward()
        optimizer.step()
        print(loss, f"{loss:.3f}", loss.item(), out, (out.argmax(1) == labels).sum().item())
        print(
            out.argmax(1).tolist(), torch.tensor([], device="cuda"), torch.empty(0, device="cuda")
        )


def sizes():
    out = scores()
    out[out > 0].sum()  # sizes
    longest = out.argmax(1).max().item()  # sizes
    torch.zeros(32, longest * 8, device="cuda")  # sizes
    out.sum().backward()
    optimizer.step()
    torch.save(out.cpu(), "out.pt")  # sizes


def skips():
    for _ in range(3):
        loss = scores().mean()
        if loss.item() < 0.01:  # skips
            continue
        loss.backward()
        optimizer.step()


def idle():
    optimizer.add_param_group({"params": torch.nn.Linear(64, 64).cuda().parameters()})
    scores().mean().backward()
    optimizer.step()  # idle


globals()[sys.argv[1]]()
