"""One request to a Llama, whose key-value cache grows with every token.

Run it:
    vramtrace run --simulate 1 -- python samples/trainers/healthy/llama_request.py
"""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(
    hidden_size=2048, intermediate_size=2048, num_hidden_layers=4, num_attention_heads=16
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config).eval()

tokens, cache = torch.randint(0, 1000, (32, 16), device="cuda"), None
with torch.no_grad():
    for position in range(200):
        output = model(tokens, past_key_values=cache, use_cache=True)
        cache, tokens = output.past_key_values, output.logits[:, -1:].argmax(-1)
