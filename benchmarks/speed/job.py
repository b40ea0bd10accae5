"""Training jobs for the speed benchmark."""

import statistics
import sys
import time

import torch
import torchvision
from torch.utils.data import DataLoader, Dataset

BATCH = 32


class Images(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.rand(3, 224, 224), index % 1000


def train_step(model, optimizer, images, labels):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()


def build(device):
    model = torchvision.models.resnet50().to(device)
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def steady(name):
    """Print the time of each step. The rehearsal is given the time to run them all."""
    if name == "resnet50":
        model, optimizer = build("cuda")
        inputs, labels = torch.rand(BATCH, 3, 224, 224), torch.randint(1000, (BATCH,))
    else:
        model, optimizer = build_llama()
        inputs = labels = torch.randint(128_000, (4, 512))
    for _ in range(60):
        start = time.perf_counter()
        optimizer.zero_grad()
        if name == "resnet50":
            loss = torch.nn.functional.cross_entropy(model(inputs.cuda()), labels.cuda())
        else:
            loss = model(inputs.cuda(), labels=labels.cuda()).loss
        loss.backward()
        optimizer.step()
        print("seconds", time.perf_counter() - start)


def build_llama():
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=128_256, **sizes), dtype=torch.bfloat16)
    model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))
    return model, torch.optim.AdamW(each for each in model.parameters() if each.requires_grad)


def tracked():
    """The peer: PyTorch's MemTracker on fake tensors."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed._tools.mem_tracker import MemTracker

    with FakeTensorMode():
        with torch.device("cpu"):
            model = torchvision.models.resnet50()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        tracker, times = MemTracker(), []
        tracker.track_external(model, optimizer)
        with tracker:
            for _ in range(5):
                start = time.perf_counter()
                train_step(model, optimizer, torch.rand(BATCH, 3, 224, 224), torch.zeros(BATCH, dtype=torch.long))
                tracker.reset_mod_stats()
                times.append(time.perf_counter() - start)
    print("seconds", statistics.median(times[2:]))


def whole(samples, epochs):
    model, optimizer = build("cuda")
    training = DataLoader(Images(int(samples)), BATCH, shuffle=True, num_workers=2)
    validation = DataLoader(Images(int(samples) // 10), BATCH, num_workers=2)
    for epoch in range(int(epochs)):
        model.train()
        for images, labels in training:
            train_step(model, optimizer, images.cuda(), labels.cuda())
        model.eval()
        with torch.no_grad():
            right = sum((model(images.cuda()).argmax(1).cpu() == labels).sum().item() for images, labels in validation)
        torch.save({"model": model.state_dict(), "epoch": epoch, "right": right}, "last.pt")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
