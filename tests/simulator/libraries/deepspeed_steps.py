"""Under torchrun: no step of DeepSpeed's is skipped for an overflow."""

import deepspeed
import torch

for stage, precision in ((0, "fp16"), (1, "bf16"), (2, "fp16"), (3, "fp16"), (3, "bf16")):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
    adam = torch.optim.Adam(model.parameters())
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": stage},
        precision: {"enabled": True},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=adam, config=config)
    steps = []
    adam.register_step_post_hook(lambda *_, steps=steps: steps.append(1))
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    for _ in range(3):
        engine.backward(engine(torch.randn(4, 64, device="cuda", dtype=dtype)).float().mean())
        engine.step()
    assert engine.skipped_steps == 0 and len(steps) >= 3, (stage, precision, len(steps))
