"""A torchvision ResNet on GPU 1, with a hook that keeps features and a timer on the default GPU.

Run it:
    vramtrace run --simulate 2 -- python samples/trainers/resnet.py
"""

import sys
import time

import torch
import torchvision

FIXED = "--fixed" in sys.argv

device = torch.device("cuda:1")
if FIXED:
    torch.cuda.set_device(device)
model = torchvision.models.resnet18(num_classes=10).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
features = []
model.layer1.register_forward_hook(lambda _, inputs, output: features.append(output))  # stores

torch.cuda.synchronize()  # blame: stray-context on GPU 0
start = time.perf_counter()
for step in range(40):
    images = torch.randn(16, 3, 128, 128, device=device)
    labels = torch.randint(10, (16,), device=device)
    logits = model(images)  # blame: growth on GPU 1 by 4 MiB a step
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(logits, labels).backward()
    optimizer.step()
    if FIXED:
        features.clear()
print(f"{time.perf_counter() - start:.1f} s")

# keeper: features[*]
# fix: drop old entries
# fix: torch.cuda.synchronize(1)
