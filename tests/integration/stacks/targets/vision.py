"""Small image models under diffusers, Lightning and mmengine."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader


def diffusers():
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    UNet2DModel(sample_size=16, block_out_channels=[32, 32], **blocks).save_config("unet")
    unet, calls = UNet2DModel.from_pretrained("unet").cuda(), []
    unet.register_forward_hook(lambda *_: calls.append(None))
    images = DDPMPipeline(unet, DDPMScheduler())(batch_size=2, num_inference_steps=1000).images
    print("made", len(images), "images in", len(calls), "steps")


def lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 8)

        def on_train_start(self):
            print(f"started rank {self.global_rank} of {self.trainer.world_size}", flush=True)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(max_epochs=1, logger=False, enable_progress_bar=False)
    trainer.fit(Model(), DataLoader(torch.zeros(64, 8), 4))


def mmengine():
    from mmengine.evaluator import BaseMetric
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    class Model(BaseModel):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 8)

        def forward(self, inputs, mode):
            if mode == "loss":
                return {"loss": self.layer(inputs).sum()}
            return torch.empty(1 << 40, device="cuda")  # too much

    class Count(BaseMetric):
        def process(self, batch, outputs):
            self.results.append(1)

        def compute_metrics(self, results):
            return {"count": len(results)}

    def loader():
        return DataLoader(torch.zeros(40_000, 8), 4, collate_fn=lambda rows: {"inputs": torch.stack(rows)})

    Runner(
        Model(),
        "out",
        train_dataloader=loader(),
        val_dataloader=loader(),
        train_cfg={"by_epoch": True, "max_epochs": 50, "val_begin": 20},
        val_cfg={},
        val_evaluator=[Count()],
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.1}},
    ).train()


globals()[sys.argv[1]]()
