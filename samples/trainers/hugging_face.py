"""Hugging Face Trainer on a small GPT-2, with a leak in the loss and a query on the wrong GPU.

Run it:
    vramtrace run --simulate 2 -- python samples/trainers/hugging_face.py
"""

import sys
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

FIXED = "--fixed" in sys.argv


class OneGpuArguments(TrainingArguments):
    n_gpu = 1  # Trainer would spread the model over every visible GPU.


class LoggingTrainer(Trainer):
    history = []

    def compute_loss(self, model, inputs, return_outputs=False, **_):
        outputs = model(**inputs)
        scores = outputs.logits.detach().softmax(-1)  # blame: growth on GPU 0 by 4 MiB a step
        self.history.append(scores.max().item() if FIXED else scores)  # stores
        return (outputs.loss, outputs) if return_outputs else outputs.loss


def free_memory(gpu):
    return torch.cuda.mem_get_info(gpu)[0]  # blame: stray-context on GPU 1


print([free_memory(gpu) for gpu in range(1 if FIXED else torch.cuda.device_count())])
config = GPT2Config(vocab_size=4096, n_positions=32, n_embd=64, n_layer=2, n_head=2)
tokens = torch.randint(4096, (480, 32))
data = [{"input_ids": row, "labels": row} for row in tokens]

with tempfile.TemporaryDirectory() as output:
    arguments = OneGpuArguments(
        output, num_train_epochs=1, eval_strategy="epoch", report_to="none", disable_tqdm=True
    )
    model = GPT2LMHeadModel(config)
    LoggingTrainer(model, arguments, train_dataset=data, eval_dataset=data[:16]).train()

# keeper: LoggingTrainer.history[*]
# fix: a number (.item())
# fix: torch.cuda.mem_get_info(0)
