"""Semantic segmentation of street scenes with DeepLabV3, on synthetic data.

It trains on crops and validates on whole images every few thousand steps. On a T4 it trains for a long while and then
runs out of memory, for a reason that is easy to miss:

    oomless check --gpu t4 -- python examples/segmentation.py
    oomless fit --gpu t4 -- python examples/segmentation.py
"""

import argparse
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.models.segmentation import deeplabv3_resnet50

CLASSES = 19


class Streets(Dataset):
    def __init__(self, count, height, width):
        self.count, self.size = count, (height, width)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.rand(3, *self.size), torch.randint(CLASSES, self.size)


def pixel_accuracy(model, loader):
    model.eval()
    right = total = 0
    for images, labels in loader:
        logits = model(images.cuda())["out"]
        right += (logits.argmax(1) == labels.cuda()).sum().item()
        total += labels.numel()
    model.train()
    return right / total


def main(args):
    crops = DataLoader(Streets(24_000, 384, 384), args.batch_size, shuffle=True, drop_last=True, num_workers=2)
    whole_images = DataLoader(Streets(500, 768, 1536), 2, num_workers=2)
    model = deeplabv3_resnet50(weights_backbone=None, num_classes=CLASSES).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    step = 0
    for epoch in range(args.epochs):
        for images, labels in crops:
            loss = torch.nn.functional.cross_entropy(model(images.cuda())["out"], labels.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % args.validate_every == 0:
                print(f"epoch {epoch} step {step} accuracy {pixel_accuracy(model, whole_images):.3f}")
                torch.save({"model": model.state_dict(), "step": step}, args.checkpoint)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train DeepLabV3 on synthetic street scenes.")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--validate-every", type=int, default=8000, metavar="STEPS")
    parser.add_argument("--checkpoint", type=Path, default=Path("segmentation.pt"))
    main(parser.parse_args())
