"""Hugging Face's Trainer, which saves at every step and deletes the older checkpoints."""

import os
import sys

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

assert os.listdir("out") == ["checkpoint-900"]
arguments = TrainingArguments(
    "out",
    per_device_train_batch_size=int(sys.argv[1]),
    save_steps=1,
    save_total_limit=1,
    max_steps=1000,
    report_to=[],
)
model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=48))
Trainer(model, arguments, train_dataset=[{"input_ids": [1] * 64, "labels": [1] * 64}] * 999).train()
