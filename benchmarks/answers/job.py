"""Jobs for the benchmark of `compare` and of the estimate of time. Usage: job.py NAME NUMBER"""

import io
import sys
import time

import torch
import torchvision
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Photographs(Dataset):
    def __init__(self, count):
        self.count, self.files = count, []
        for side in range(400, 720, 20):
            noise = transforms.functional.to_pil_image(torch.rand(3, side // 8, 64)).resize((512, side))
            noise.save(file := io.BytesIO(), "JPEG")
            self.files.append(file.getvalue())
        steps = [transforms.RandomResizedCrop(224), transforms.ColorJitter(0.4, 0.4, 0.4), transforms.ToTensor()]
        self.transform = transforms.Compose(steps)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.transform(Image.open(io.BytesIO(self.files[index % len(self.files)]))), index % 10


def train(model, loader, loss_of):
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters())
    for inputs, labels in loader:
        loss = loss_of(model, inputs.to(DEVICE), labels.to(DEVICE))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def classified(model, images, labels):
    return nn.functional.cross_entropy(model(images), labels)


def loading(workers):
    """The model does next to nothing, so a run on the CPU has the pace that a GPU would."""
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Upsample(4), nn.Flatten(), nn.Linear(48, 10))
    loader = DataLoader(Photographs(32 * 120), 32, shuffle=True, num_workers=workers)
    ends = [time.perf_counter() for _ in train(model, loader, classified)]
    print((ends[-1] - ends[9]) / len(ends[10:]))


def classifier(batch):
    model = torchvision.models.resnet50()
    for _ in range(90):
        for _ in train(model, DataLoader(Photographs(100_000), batch, shuffle=True, num_workers=2), classified):
            pass


def language_model(batch):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 12, "num_attention_heads": 16}
    with torch.device(DEVICE):
        model = LlamaForCausalLM(LlamaConfig(**sizes))
    tokens = torch.randint(32_000, (20_000, 1024))

    def loss_of(model, inputs, labels):
        with torch.autocast(DEVICE, torch.float16):
            return model(inputs, labels=labels).loss

    for _ in train(model, DataLoader(TensorDataset(tokens, tokens), batch, shuffle=True), loss_of):
        pass


globals()[sys.argv[1]](int(sys.argv[2]))
