"""Hugging Face Trainer gathers the logits of a whole evaluation for compute_metrics."""

import torch
from applied import remedy
from transformers import Trainer, TrainingArguments


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(100, 32), torch.nn.Linear(32, 32000)

    def forward(self, input_ids, labels):
        logits = self.head(self.embed(input_ids))
        return {"loss": logits.mean(), "logits": logits}


tokens = torch.zeros(128, dtype=torch.long)
rows = [{"input_ids": tokens, "labels": tokens}] * 80
arguments = TrainingArguments(
    "output",
    per_device_eval_batch_size=4,
    eval_accumulation_steps=1 if remedy("free-stale") else None,
    report_to=[],
    disable_tqdm=True,
)
Trainer(Model(), arguments, eval_dataset=rows, compute_metrics=lambda _: {}).evaluate()
