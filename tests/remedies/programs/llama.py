"""One line of the user's runs a whole Llama, with four times the activations that fit."""

import torch
from applied import divided, remedy
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(
    hidden_size=2048, intermediate_size=8192, num_hidden_layers=8, num_attention_heads=16
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config)
if remedy("checkpointing"):
    model.gradient_checkpointing_enable()
tokens = torch.randint(0, 1000, (divided(16), 2048), device="cuda")
model(tokens, labels=tokens).loss.backward()
