"""Jobs that start from pretrained weights: `pretrained.py SCENARIO [SOURCE]`."""

import sys

import torch
from torch import nn

ELSEWHERE = "https://weights.invalid/encoder.pth"


def train(model, make_loss):
    optimizer = torch.optim.AdamW(model.cuda().parameters())
    for _ in range(3):
        make_loss(model).backward()
        optimizer.step()
        optimizer.zero_grad()


def on_images(model):
    return model(torch.zeros(4, 3, 64, 64, device="cuda")).mean()


def on_tokens(model):
    tokens = torch.ones(2, 16, dtype=torch.long, device="cuda")
    return model(tokens, labels=tokens).loss


def vision():
    import timm
    import torchvision

    train(torchvision.models.resnet18(weights="DEFAULT"), on_images)
    train(timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=7), on_images)

    backbone = torchvision.models.resnet34(num_classes=7)
    found = torch.utils.model_zoo.load_url("https://download.pytorch.org/models/resnet34-333f7ec4.pth")
    backbone.load_state_dict({key: value for key, value in found.items() if "fc" not in key}, strict=False)
    print("first layer", *found["conv1.weight"].shape)

    encoder = nn.Linear(4096, 4096)
    checkpoint = torch.hub.load_state_dict_from_url(ELSEWHERE, map_location="cuda")
    before = torch.cuda.memory_allocated()
    encoder.load_state_dict(checkpoint["model"])
    print("held", (torch.cuda.memory_allocated() - before) >> 20)


def unknown_shapes():
    kept = {key: value.cuda() for key, value in torch.hub.load_state_dict_from_url(ELSEWHERE).items()}  # unknown
    train(nn.Linear(64, 64), on_images)
    print(len(kept))


def language_model(source):
    from transformers import AutoModelForCausalLM

    model, loading = AutoModelForCausalLM.from_pretrained(source, dtype="auto", output_loading_info=True)
    print("loaded", model.name_or_path, model.dtype, len(loading["missing_keys"]))
    train(model, on_tokens)


def drawn_at_random():
    layers = nn.Sequential(nn.Embedding(1001, 777), nn.Linear(777, 3001), nn.Linear(1 << 20, 1))
    print("spread", *(f"{float(layer.weight.detach()[-50:].std()):.3f}" for layer in layers))
    train(nn.Linear(64, 64), on_images)


globals()[sys.argv[1]](*sys.argv[2:])
