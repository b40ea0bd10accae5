"""Library code that branches on values, with models built from their configurations and synthetic data."""

import sys

import torch


def detector():
    import torchvision

    model = torchvision.models.detection.fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=5).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    regions = []
    model.roi_heads.box_head.register_forward_pre_hook(lambda _, inputs: regions.append(len(inputs[0])))
    images = [torch.rand(3, 480, 640).cuda() for _ in range(2)]
    target = {"boxes": torch.tensor([[20.0, 30, 200, 300], [300, 100, 500, 400]]), "labels": torch.tensor([1, 3])}
    losses = model(images, [{name: each.cuda() for name, each in target.items()}] * 2)
    sum(losses.values()).backward()
    optimizer.step()
    with torch.no_grad():
        detections = [len(found["boxes"]) for found in model.eval()(images)]
    print("detector", regions, detections, all(loss.isfinite() for loss in losses.values()))


def trainer():
    import transformers

    config = transformers.GPT2Config(n_layer=2, n_embd=128, n_head=4, vocab_size=1000, bos_token_id=0, eos_token_id=0)
    ids, lengths = torch.randint(1000, (16, 64)), torch.randint(8, 64, (16, 1))
    masks = (torch.arange(64) < lengths).long()
    data = [{"input_ids": row, "attention_mask": mask, "labels": row} for row, mask in zip(ids, masks)]
    arguments = transformers.TrainingArguments(
        "runs",
        num_train_epochs=4,
        fp16=True,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
        arguments,
        train_dataset=data,
        eval_dataset=data,
        callbacks=[transformers.EarlyStoppingCallback(1)],
    )
    steps = trainer.train().global_step
    print("trainer", steps, trainer.state.best_model_checkpoint, 0 < trainer.evaluate()["eval_loss"] < 10)


def lightning():
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 20))

        def training_step(self, batch):
            return torch.nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("loss", self.training_step(batch), sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    samples = torch.utils.data.TensorDataset(torch.rand(64, 256), torch.randint(20, (64,)))
    loader = torch.utils.data.DataLoader(samples, batch_size=8)
    stopper = lightning.pytorch.callbacks.EarlyStopping("loss", patience=1)
    trainer = lightning.Trainer(
        devices=2, precision="16-mixed", max_epochs=3, callbacks=[stopper], enable_progress_bar=False, logger=False
    )
    trainer.fit(Classifier(), loader, loader)
    steps = {int(state["step"]) for state in trainer.optimizers[0].state.values()}
    sys.stdout.write(f"lightning {trainer.global_rank} {steps}\n")


for name in sys.argv[1:]:
    globals()[name]()
