"""generate() goes on to max_new_tokens, and no further. Every expert of a mixture is trained."""

import tiny
import torch
from transformers import MixtralConfig, MixtralForCausalLM

model = tiny.llama().cuda().eval()
batch = tiny.tokenizer()(
    [tiny.text(9), tiny.text(4)], padding=True, padding_side="left", return_tensors="pt"
).to("cuda")
batch.pop("token_type_ids", None)
for options in (
    {},
    {"do_sample": True, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.2},
    {"do_sample": True, "num_return_sequences": 3},
    {"num_beams": 3},
    {"num_beams": 3, "early_stopping": True},
    {"cache_implementation": "static", "disable_compile": True},
):
    tokens = model.generate(**batch, max_new_tokens=30, **options)
    assert tokens.shape[1] == 9 + 30, (options, tokens.shape)

config = MixtralConfig(**tiny.SHAPE, num_local_experts=4, experts_implementation="eager")
mixture = MixtralForCausalLM(config).cuda()
calls = []
mixture.model.layers[0].mlp.experts.act_fn.register_forward_hook(
    lambda _module, inputs, _output: calls.append(len(inputs[0]))
)
mixture(**batch, labels=batch.input_ids).loss.backward()
assert len(calls) == 4 and min(calls) >= batch.input_ids.numel() // 2, calls
assert all(torch.is_tensor(weight.grad) for weight in mixture.parameters())
