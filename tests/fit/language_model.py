"""Arguments: `gpt2` or `llama-lora`, and the batch. The Llama has the shape of Llama 3 8B."""

import sys

import torch
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

if sys.argv[1] == "gpt2":
    model = AutoModelForCausalLM.from_config(GPT2Config()).cuda()
else:
    from peft import LoraConfig, get_peft_model

    config = LlamaConfig(vocab_size=128256, intermediate_size=14336, num_key_value_heads=8)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))
optimizer = torch.optim.AdamW(weight for weight in model.parameters() if weight.requires_grad)
model.train()
while True:
    ids = torch.randint(50000, (int(sys.argv[2]), 512)).cuda()
    model(input_ids=ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
