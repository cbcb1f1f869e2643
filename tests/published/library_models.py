"""Models from transformers and torchvision, trained as their sources describe."""

import torch
import torchvision
import transformers
from torch.nn.functional import cross_entropy


def on_gpu(build, dtype=torch.float32):
    with torch.device("meta"):
        model = build().to(dtype)
    return model.to_empty(device="cuda").train()


def gpt2(variant):
    """GiB at the peak, without the weights: they predate the source's snapshot."""
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).cuda().train()
    if variant == "checkpoint":
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters())
    weights = torch.cuda.memory_allocated()
    for _ in range(5):
        ids, labels = (torch.randint(50257, (4, 512)).cuda() for _ in range(2))
        optimizer.zero_grad()
        output = model(input_ids=ids, labels=labels)
        output.loss.backward()
        optimizer.step()
    return (torch.cuda.max_memory_allocated() - weights) / 2**30


def vision(name):
    """MiB at the peak, without the weights, for batches of 128 and plain SGD."""
    model = on_gpu(lambda: torchvision.models.get_model(name, num_classes=10))
    optimizer = torch.optim.SGD(model.parameters())
    weights = torch.cuda.memory_allocated()
    for _ in range(4):
        images, targets = torch.empty(128, 3, 224, 224).cuda(), torch.empty(128, 10).cuda()
        optimizer.zero_grad()
        cross_entropy(model(images), targets).backward()
        optimizer.step()
    return (torch.cuda.max_memory_allocated() - weights) / 2**20


def vit_l(variant):
    """The most GB reserved. The last two variants accumulate four batches."""
    batch = {"bf16-16": 16, "accumulate": 4, "sgd": 4}.get(variant, 64)
    dtype = torch.float32 if variant in ("fp32", "amp") else torch.bfloat16
    model = on_gpu(lambda: torchvision.models.vit_l_16(num_classes=10), dtype)
    optimizer = (torch.optim.SGD if variant == "sgd" else torch.optim.Adam)(model.parameters())
    scaler = torch.amp.GradScaler(enabled=variant == "amp")

    def loss(count):
        images, labels = torch.empty(count, 3, 224, 224).cuda(), torch.zeros(count).long().cuda()
        with torch.autocast("cuda", torch.float16, enabled=variant == "amp"):
            scores = model(images.to(torch.float16 if variant == "amp" else dtype))
        return cross_entropy(scores.float(), labels)

    for step in range(10):
        last = loss(batch)
        if batch > 4:
            optimizer.zero_grad()
        scaler.scale(last).backward()
        if batch > 4 or step % 4 == 0:
            scaler.step(optimizer)
            scaler.update()
        if batch == 4 and step % 4 == 0:
            optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        for count in (batch, 5000 % batch or batch):
            loss(count)
    return torch.cuda.max_memory_reserved() / 1e9


def bert_large():
    """MiB reserved, with the attention and the optimizer's loop of January 2022."""
    config = transformers.BertConfig(
        hidden_size=1024,
        num_hidden_layers=24,
        num_attention_heads=16,
        intermediate_size=4096,
        attn_implementation="eager",
    )
    model = on_gpu(lambda: transformers.BertForSequenceClassification(config))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    for _ in range(8):
        ids, labels = torch.randint(30000, (4, 512)).cuda(), torch.randint(2, (4,)).cuda()
        model(input_ids=ids, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=False)
        optimizer.step()
        model.zero_grad(set_to_none=False)
    return torch.cuda.memory_reserved() / 2**20


def figure(name, *arguments):
    return globals()[name](*arguments)
