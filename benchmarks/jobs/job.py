"""Training jobs as people write them, on synthetic data. Usage: python job.py NAME"""

import os
import random
import sys
from pathlib import Path

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, TensorDataset

WORDS = ["<pad>", "<unk>", "<s>", "</s>", *(f"w{number}" for number in range(1000))]
LLAMAS = {"1b": (2048, 8192, 16, True), "8b": (4096, 14336, 32, False), "small": (1024, 4096, 4, True)}
ZERO_3 = {"bf16": {"enabled": True}, "zero_optimization": {"stage": 3}, "train_micro_batch_size_per_gpu": "auto"}


def write_pictures():
    from PIL import Image

    Image.effect_mandelbrot((500, 375), (-2, -1, 1, 1), 100).convert("RGB").save("picture.jpg", quality=95)
    for split, count in {"train": 20_000, "val": 2_000}.items():
        for number in range(count):
            folder = Path(split, str(number % 100))
            folder.mkdir(parents=True, exist_ok=True)
            os.link("picture.jpg", folder / f"{number}.jpg")


def resnet50():
    from torchvision import datasets, models, transforms

    crop = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])
    training, validation = (
        DataLoader(datasets.ImageFolder(split, crop), 128, shuffle=True, num_workers=4) for split in ("train", "val")
    )
    model = models.resnet50().cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for epoch in range(90):
        model.train()
        for images, labels in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images.cuda()), labels.cuda()).backward()
            optimizer.step()
        model.eval()
        right = 0
        with torch.no_grad():
            for images, labels in validation:
                right += (model(images.cuda()).argmax(1).cpu() == labels).sum().item()
        torch.save({"model": model.state_dict(), "epoch": epoch, "right": right}, "last.pt")


def lightning():
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 10))

        def training_step(self, batch):
            loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
            self.log("loss", loss)
            return loss

        def validation_step(self, batch):
            self.log("val_loss", nn.functional.cross_entropy(self.layers(batch[0]), batch[1]))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    loaders = (DataLoader(TensorDataset(torch.rand(n, 784), torch.randint(10, (n,))), 64) for n in (55_000, 5_000))
    lightning.Trainer(max_epochs=30).fit(Classifier(), *loaders)


def llama(size, quantised=False):
    from transformers import AutoModelForCausalLM, LlamaConfig

    width, inner, layers, is_tied = LLAMAS[size]
    config = LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_key_value_heads=8,
        vocab_size=128_256,
        tie_word_embeddings=is_tied,
        pad_token_id=0,
        bos_token_id=2,
        eos_token_id=3,
    )
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return quantise(model) if quantised else model


def quantise(model):
    from bitsandbytes.nn import Linear4bit

    for parent in list(model.model.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear:
                sizes = child.in_features, child.out_features
                layer = Linear4bit(*sizes, bias=False, compute_dtype=torch.bfloat16, device="meta")
                layer.weight = type(layer.weight)(child.weight.data, requires_grad=False, module=layer)
                setattr(parent, name, layer.cuda())
    model.is_loaded_in_4bit = True
    return model


def trl(method, column, model, adapters=True, trainer_options=(), **options):
    import trl
    from datasets import Dataset
    from peft import LoraConfig
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    chance = random.Random(0)
    rows = [" ".join(chance.choices(WORDS[4:], k=chance.randint(50, 400))) for _ in range(2000)]
    config = getattr(trl, f"{method}Config")("out", bf16=True, num_train_epochs=2, report_to="none", **options)
    getattr(trl, f"{method}Trainer")(
        model=model(),
        args=config,
        train_dataset=Dataset.from_dict({column: rows}),
        processing_class=PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="</s>"),
        peft_config=LoraConfig(r=16, target_modules="all-linear") if adapters else None,
        **dict(trainer_options),
    ).train()


def sft(size, quantised=False, **options):
    trl("SFT", "text", lambda: llama(size, quantised), per_device_train_batch_size=4, **options)


def grpo():
    def reward(completions, **_):
        return [float(len(each) % 7) for each in completions]

    trl("GRPO", "prompt", lambda: llama("small"), trainer_options={"reward_funcs": reward}, max_completion_length=512)


def end_at_first_step(*_):
    print("first step done", flush=True)
    os._exit(0)


JOBS = {
    "resnet50": resnet50,
    "lightning": lightning,
    "sft_lora_1b": lambda: sft("1b", gradient_accumulation_steps=16),
    "sft_qlora_1b": lambda: sft("1b", quantised=True, gradient_accumulation_steps=4, optim="paged_adamw_8bit"),
    "sft_lora_8b": lambda: sft("8b"),
    "grpo": grpo,
    "zero3": lambda: sft("small", adapters=False, deepspeed=ZERO_3),
    "fsdp2": lambda: sft("small", adapters=False),
}

if __name__ == "__main__":
    if os.environ.get("FIRST_STEP"):
        register_optimizer_step_post_hook(end_at_first_step)
    {**JOBS, "pictures": write_pictures}[sys.argv[-1]]()
