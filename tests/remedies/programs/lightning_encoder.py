"""Lightning trains a transformer in float32."""

import functools

import lightning
import torch
from applied import divided, remedy
from torch import nn
from torch.utils.checkpoint import checkpoint


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(512, 8, 2048, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 12)
        for layer in self.encoder.layers if remedy("checkpointing") else []:
            layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)

    def training_step(self, batch):
        return self.encoder(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


trainer = lightning.Trainer(
    precision="bf16-mixed" if remedy("mixed-precision") else 32,
    max_epochs=1,
    barebones=True,
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.zeros(128, 512, 512), divided(64)))
