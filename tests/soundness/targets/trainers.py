"""Long jobs whose loops belong to a library. Validation takes wider batches than training."""

import sys

import torch
from torch import nn

SAMPLES = 48_000


class Samples(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return {"features": torch.ones(64), "labels": index % 10}


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 4096), nn.ReLU(), nn.Linear(4096, 10))

    def forward(self, features, labels):
        logits = self.layers(features)
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


def lightning():
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Classifier()

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def validation_step(self, batch):
            self.log("loss", self.model(**batch)["loss"])

        def on_validation_end(self):
            print("validated after training:", not self.trainer.sanity_checking)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    training = torch.utils.data.DataLoader(Samples(SAMPLES), batch_size=8, shuffle=True)
    validation = torch.utils.data.DataLoader(Samples(SAMPLES // 4), batch_size=512)
    lightning.Trainer(max_epochs=300).fit(Task(), training, validation)
    print("finished")


def hugging_face():
    import transformers

    class Announce(transformers.TrainerCallback):
        def on_evaluate(self, args, state, control, **_):
            print("validated at step", state.global_step)

    arguments = transformers.TrainingArguments(
        "runs", eval_strategy="steps", eval_steps=5000, per_device_eval_batch_size=512, report_to=[]
    )
    transformers.Trainer(
        Classifier(),
        arguments,
        train_dataset=Samples(SAMPLES),
        eval_dataset=Samples(SAMPLES // 4),
        callbacks=[Announce()],
    ).train()
    print("finished")


globals()[sys.argv[1]]()
