"""A compiled model whose results are kept."""

import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(2048, 2048, bias=False)
        self.second = torch.nn.Linear(2048, 4096, bias=False)

    def forward(self, batch):
        hidden = self.first(batch).relu()
        return self.second(hidden)


fast = torch.compile(Net().cuda())
kept = []
with torch.no_grad():
    for _ in range(30):
        result = fast(torch.randn(4096, 2048, device="cuda"))
        kept.append(result)
