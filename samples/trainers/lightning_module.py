"""Lightning on GPU 1, with outputs kept at every step and a class weight made on the default GPU.

Run it:
    vramtrace run --simulate 2 -- python samples/trainers/lightning_module.py
"""

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 4096))
        device = "cpu" if FIXED else "cuda"
        weight = torch.ones(4096, device=device)  # blame: stray-context on GPU 0
        self.criterion = nn.CrossEntropyLoss(weight)
        self.outputs = []

    def training_step(self, batch, _):
        logits = self.layers(batch[0])  # blame: growth on GPU 1 by 4 MiB a step
        loss = self.criterion(logits, batch[1])
        self.log("loss", loss)
        self.outputs.append((loss if FIXED else logits).detach())  # stores
        return loss

    def validation_step(self, batch, _):
        self.log("validation_loss", self.criterion(self.layers(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def batches(count):
    data = TensorDataset(torch.randn(256 * count, 64), torch.randint(4096, (256 * count,)))
    return DataLoader(data, batch_size=256)


trainer = lightning.Trainer(
    accelerator="gpu",
    devices=[1],
    max_epochs=3,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Classifier(), batches(20), batches(4))

# keeper: trainer.<Classifier>.outputs[*]
# fix: a number (.item())
# fix: torch.cuda.set_device(1)
