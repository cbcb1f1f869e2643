"""Jobs as users write them. All but `leak` are healthy. Usage: torch_jobs.py JOB [ARGUMENT]"""

import json
import os
import subprocess
import sys
import tempfile

import torch
from bindings import answer_for_torch
from torch import nn


def train(model, shape, steps=12):
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(steps):
        loss = model(torch.randn(*shape, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def mlp():
    return nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.LayerNorm(4096), nn.Linear(4096, 16))


def compiled(mode):
    train(torch.compile(mlp().cuda(), mode=mode), (2048, 1024))
    answer_for_torch()


def generate():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        hidden_size=1024, intermediate_size=2048, num_hidden_layers=4, num_attention_heads=8
    )
    with torch.device("cuda"):
        model = LlamaForCausalLM(config).to(torch.bfloat16).eval()
    for request in range(3):
        prompt = torch.randint(3, 1000, (32, 16), device="cuda")
        text = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=100,
            max_new_tokens=100,
            do_sample=True,
            pad_token_id=0,
        )
    answer_for_torch(note=f"{text.shape[1] - prompt.shape[1]} tokens a request")


def resnet():
    from torchvision.models import resnet50

    torch.backends.cudnn.benchmark = True
    train(resnet50().cuda(), (16, 3, 224, 224))
    answer_for_torch()


def nccl():
    import torch.distributed as dist

    torch.cuda.set_device(0)
    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
        model = nn.parallel.DistributedDataParallel(mlp().cuda(), device_ids=[0])
        train(model, (256, 1024), steps=20)
        dist.all_gather_object([None], "a checkpoint")  # A new kind of collective, in mid-run.
        train(model, (256, 1024), steps=20)
        answer_for_torch(note=f"NCCL {torch.cuda.nccl.version()}")
        dist.destroy_process_group()


def fft():
    for step in range(20):
        for length in (1 << 16, 100003):  # A prime length needs tables of its own.
            torch.fft.ifft(torch.fft.fft(torch.randn(64, length, device="cuda")))
    answer_for_torch()


class Trainer:
    def __init__(self):
        self.model = nn.Linear(1024, 1024).cuda()
        self.history = {"train": [], "val": []}

    def validate(self):
        loss = self.model(torch.randn(2048, 1024, device="cuda")).mean()  # allocates
        self.history["val"].append(loss)  # stores


def leak(vramtrace):
    trainer = Trainer()
    for step in range(50):
        trainer.validate()
    # As a user would, from another terminal.
    ask = [vramtrace, "keepers", os.environ["VRAMTRACE_OUTPUT"], "--json", "--timeout", "1h"]
    answer_for_torch(asked=json.loads(subprocess.check_output(ask))["processes"][0])


globals()[sys.argv[1]](*sys.argv[2:])
