"""TRL's SFT scores its tokens, and GRPO trains on completions of the full length."""

import sys

import tiny
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

common = {"output_dir": "out", "max_steps": 3, "report_to": [], "save_strategy": "no"}
common |= {"per_device_train_batch_size": 4, "logging_steps": 1}
model = tiny.llama()
lengths = []
model.model.embed_tokens.register_forward_hook(
    lambda _module, _inputs, output: lengths.append(output.shape[1] * output.requires_grad)
)
if sys.argv[1] == "sft":
    data = Dataset.from_dict({"text": [tiny.text(40)] * 16})
    trainer = SFTTrainer(
        model, SFTConfig(**common), train_dataset=data, processing_class=tiny.tokenizer()
    )
else:
    trainer = GRPOTrainer(
        model,
        lambda completions, **_: [float(len(one)) for one in completions],
        GRPOConfig(**common, num_generations=2, max_completion_length=32),
        Dataset.from_dict({"prompt": [tiny.text(8)] * 16}),
        processing_class=tiny.tokenizer(),
    )
trainer.train()
assert max(lengths) >= 40, lengths
assert len(trainer.optimizer.state) == len(list(model.parameters())), len(trainer.optimizer.state)
