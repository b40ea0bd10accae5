"""Sizes that a model's output decides. Each scenario prints the largest that it met. The arguments choose which run."""

import sys

import torch
import torch.nn.functional as F
import torchvision
from torch import nn

ROWS, EXPERTS = 4096, 8
model = nn.Linear(256, EXPERTS).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs = torch.randn(ROWS, 256, device="cuda")
labels = torch.arange(ROWS, device="cuda") % EXPERTS
scenarios = {}


def scenario(function):
    scenarios[function.__name__] = function
    return function


@scenario
def threshold(scores):
    return len(inputs[scores[:, 0] > 0.9])


@scenario
def negated(scores):
    background = scores[:, 0] < 0.9
    return len(inputs[~background])


@scenario
def with_a_computed_mask(scores):
    return len(inputs[(scores[:, 0] > 0.9) & (labels < 2)])


@scenario
def count_agrees_with_mask(scores):
    mask = scores[:, 0] > 0.9
    count = int(mask.sum())
    buffer = torch.zeros(count, 256, device="cuda")
    return len(buffer + inputs[mask])


@scenario
def count_as_a_slice(scores):
    keep = (scores[:, 0] > 0.9).sum()
    return len(inputs[:keep])


@scenario
def selected_on_the_host(scores):
    keep = (scores[:, 0] > 0.9).cpu().numpy()
    return len(inputs[torch.from_numpy(keep.nonzero()[0]).cuda()])


@scenario
def behind_a_gate(scores):
    confident = scores.softmax(-1).max(-1).values > 0.99
    if confident.any():
        return model(inputs[confident]).shape[0]
    return 0


@scenario
def logged_first(scores):
    mask = scores[:, 0] > 0.9
    print(f"share {mask.float().mean().item():.1f}")
    return len(inputs[mask])


@scenario
def both_sides(scores):
    easy = scores[:, 0] < 0.9
    first = inputs[easy]
    second = inputs[~easy]
    assert len(first) + len(second) <= ROWS
    return len(second)


@scenario
def one_class(scores):
    return len(inputs[scores.argmax(-1) != 0])


@scenario
def right_answers(scores):
    return len(inputs[scores.argmax(-1) == labels])


@scenario
def top_one(scores):
    choice = scores.argmax(-1)
    return shares([len(inputs[choice == expert]) for expert in range(EXPERTS)], ROWS)


@scenario
def top_two_by_one_hot(scores):
    routed = F.one_hot(scores.softmax(-1).topk(2).indices, EXPERTS).permute(2, 1, 0)
    hit = (routed.sum(dim=(-1, -2)) > 0).nonzero()
    return shares([len(torch.where(routed[expert[0]])[1]) for expert in hit], 2 * ROWS)


@scenario
def sorted_by_expert(scores):
    choice = scores.argmax(-1)
    counts = choice.bincount(minlength=EXPERTS).tolist()
    return shares([len(part) for part in inputs[choice.argsort()].split(counts)], ROWS)


@scenario
def scattered_gates(scores):
    top = scores.topk(2)
    gates = torch.zeros_like(scores).scatter(1, top.indices, top.values.softmax(-1))
    return shares([len(inputs[gates[:, expert] > 0]) for expert in range(EXPERTS)], 2 * ROWS)


def shares(counts, total):
    assert (sum(counts) == total and min(counts) > 0) or sum(counts) <= 2 * EXPERTS, counts
    return max(counts)


@scenario
def suppression(scores):
    return len(torchvision.ops.nms(torch.cat([scores[:, :2], scores[:, 2:4] + 1], 1), scores[:, 4], 0.5))


@scenario
def voxels(scores):
    return len((scores[:, :3] * 4).long().unique(dim=0))


def metrics():
    """None of these is a size."""
    best = 0
    for _ in range(3):
        scores = model(inputs)
        loss = F.cross_entropy(scores, labels)
        if (scores.abs() > 1e4).any():
            raise ValueError("diverged")
        if not torch.isfinite(scores).all():
            continue
        loss.backward()
        optimizer.step()
        correct = (scores.argmax(-1) == labels).sum().item()
        print(len(scores[~scores.isnan()]), len(scores[labels > 1]), (scores > 0.5).sum().item())
        if correct > best:
            best = correct
            torch.save(model.state_dict(), "best.pt")


def durations():
    model(inputs).mean().backward()
    optimizer.step()
    frames = model(inputs)[:, 0].exp().round().long()
    print(len(inputs.repeat_interleave(frames, dim=0)))  # no bound


def head(limit, width):
    """The rows that pass take `width` floats each."""
    for _ in range(3):
        scores = model(inputs)
        chosen = scores[scores[:, 0] > float(limit)]  # the mask
        chosen[:, :1].repeat(1, int(width)).mean().backward()
        optimizer.step()


def beside_a_mask():
    head(0.5, 1)
    torch.empty(4 << 30, dtype=torch.uint8, device="cuda")


def crowded(kind):
    """Runs out in the second of several parts: experts that share the tokens, or one class in each image."""
    model(inputs).mean().backward()
    optimizer.step()
    choice, kept = model(inputs).argmax(-1), []
    for part in range(EXPERTS):
        mask = choice == part if kind == "experts" else choice.roll(part) == 1
        kept.append(inputs[mask].repeat(1, 2000))


def every_scenario():
    for name, function in scenarios.items():
        sizes = []
        for _ in range(3):
            scores = model(inputs)
            sizes.append(function(scores.detach()))
            scores.mean().backward()
            optimizer.step()
        print("size", name, max(sizes))


globals()[sys.argv[1]](*sys.argv[2:])
