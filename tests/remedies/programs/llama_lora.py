"""A Llama of 8 billion parameters in bfloat16, with LoRA under Hugging Face Trainer."""

import torch
from applied import divided, remedy
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

config = LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model = get_peft_model(model, LoraConfig(r=16, target_modules=["q_proj", "v_proj"]))
tokens = torch.zeros(2048, dtype=torch.long)
arguments = TrainingArguments(
    "output",
    per_device_train_batch_size=divided(4),
    gradient_checkpointing=remedy("checkpointing"),
    bf16=True,
    max_steps=2,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=[{"input_ids": tokens, "labels": tokens}] * 8)
trainer.train()
