"""Trains several small models, and prints a digest of each one's batches, weights, buffers and random state.

Usage: training.py DEVICE SCENARIO... An exception ends only its own scenario, and is printed in place of the digest.
"""

import copy
import hashlib
import io
import queue
import random
import sys
import types

import numpy
import torch
from torch import nn

DEVICE = sys.argv[1]
CALLS = []


class Digest:
    def __init__(self):
        self.hash = hashlib.sha256()

    def add(self, *tensors):
        for tensor in tensors:
            values = tensor.detach().cpu().double()
            assert values.isfinite().all()
            self.hash.update(f"{tensor.device}{tensor.dtype}{tensor.stride()}".encode() + values.numpy().tobytes())


def layers():
    return [nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8, momentum=None), nn.ReLU(inplace=True), nn.Dropout(0.2)]


class Jitter(nn.Module):
    """Draws from every random stream of the host, and counts its calls in a buffer."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return torch.sin(x * (random.random() + numpy.random.rand() + torch.rand(()).item()) + self.calls)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x):
        return x + self.layer(x[:, :, 0].transpose(1, 2)).transpose(1, 2)[:, :, None]


class Net(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        self.body = nn.Sequential(*layers(), *layers(), *layers())
        self.middle = middle or nn.Sequential(*layers(), Attention())
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        return self.head(torch.tanh(self.middle(self.body(x))).mean((2, 3)))


def batch(size=4):
    return torch.randn(size, 8, 32, 32).to(DEVICE), torch.randint(4, (size,)).to(DEVICE)


def train(digest, model, optimizer=None, autocast=False, prepare=lambda x: x, before_backward=lambda: None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(2):
        x, y = batch()
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
            loss = nn.functional.cross_entropy(model(prepare(x)), y)
        before_backward()
        loss.backward()
        optimizer.step()
        digest.add(x, y, loss)
    digest.add(*model.state_dict().values(), torch.rand(2, device=DEVICE), torch.rand(2))
    digest.add(torch.tensor([random.random(), numpy.random.rand()]))
    return optimizer


def plain(digest):
    train(digest, Net().to(DEVICE))


def autocast(digest):
    train(digest, Net(nn.Sequential(*layers())).to(DEVICE), autocast=True)


def strided(digest):
    model = Net().to(DEVICE, memory_format=torch.channels_last)
    train(digest, model, prepare=lambda x: x.permute(0, 1, 3, 2)[1:].repeat(2, 1, 1, 1)[1:5].transpose(2, 3))


def jitter(digest):
    train(digest, Net(Jitter()).to(DEVICE))


def switched(digest):
    model = Net().to(DEVICE)
    train(digest, model, prepare=lambda x: model.train() and x, before_backward=model.eval)


def kernels_chosen(digest):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    model = Net().to(DEVICE)
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
        loss = model(batch()[0]).sum()
    loss.backward()
    digest.add(*(each.grad for each in model.parameters()))


def checkpointed(digest):
    from torch.utils.checkpoint import checkpoint

    model = Net().to(DEVICE)
    forward = model.middle.forward
    model.middle.forward = lambda x: checkpoint(forward, x, use_reentrant=False)
    train(digest, model)
    model.zero_grad()
    checkpoint(model, batch()[0], use_reentrant=False).sum().backward()
    digest.add(*(each.grad for each in model.parameters()))


def distributed(digest):
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, store=torch.distributed.HashStore(), rank=0, world_size=1)
    train(digest, nn.parallel.DistributedDataParallel(Net().to(DEVICE)))
    torch.distributed.destroy_process_group()


def parallel(digest):
    train(digest, nn.DataParallel(Net().to(DEVICE)), prepare=lambda x: x.repeat(1, 1, 2, 1))


class Effect(nn.Module):
    def __init__(self, effect):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))
        self.effect, self.calls, self.inbox, self.generator = effect, 0, queue.Queue(), torch.Generator()

    def forward(self, x):
        return torch.sin(x * self.effect(self, x) * self.scale)


def _count(module, x):
    module.calls += 1
    return module.calls


def _talk(module, x):
    module.inbox.put(x.shape[0])
    return module.inbox.get()


EFFECTS = {
    "Spectral": lambda: nn.utils.spectral_norm(nn.Conv2d(8, 8, 1)),
    "Counting": lambda: Effect(_count),
    "Talking": lambda: Effect(_talk),
    "Logging": lambda: Effect(lambda module, x: CALLS.append(1) or len(CALLS)),
    "Drawing": lambda: Effect(lambda module, x: torch.rand((), generator=module.generator).item()),
    "Shrinking": lambda: Effect(lambda module, x: module.scale.data.mul_(0.9).item()),
    "InPlace": lambda: nn.Sequential(nn.LeakyReLU(inplace=True), nn.Conv2d(8, 8, 1)),
}


def effects(digest):
    for name, middle in EFFECTS.items():
        train(digest, type(name, (Net,), {})(middle()).to(DEVICE))


class Residual(Net):
    def forward(self, x):
        x = self.body(x)
        x += self.middle(x)
        return self.head(x.mean((2, 3)))


def input_changed_later(digest):
    train(digest, Residual(nn.Sequential(nn.Sigmoid(), *layers())).to(DEVICE))


class Unwrapping(nn.Linear):
    def forward(self, graph):
        return torch.sin(super().forward(graph.x))


class Graphs(Net):
    def forward(self, x):
        graph = types.SimpleNamespace(x=self.body(x))
        graph.x = self.middle(graph)
        return self.head(graph.x.mean((2, 3)))


def argument_changed_later(digest):
    train(digest, Graphs(Unwrapping(32, 32)).to(DEVICE))


def saved_changed_later(digest):
    """An error with or without a plan."""
    x = torch.ones(8, device=DEVICE, requires_grad=True)
    nn.Sigmoid()(x).mul_(2).sum().backward()


def validate(digest):
    model = Net().to(DEVICE)
    train(digest, model)
    model.eval()
    for _ in range(2):
        digest.add(model.forward(batch()[0]))  # drop: direct
        digest.add(model(batch()[0]))  # drop: called
    train(digest, model.train())


def both_phases(digest):
    model = Net().to(DEVICE)
    for training in (True, False, True):
        model.train(training).body[1].eval()
        output = model.forward(batch()[0])  # drop: both phases
        if training:
            output.sum().backward()
        digest.add(output, *(each.grad for each in model.parameters()))


def saliency(digest):
    output = Net().to(DEVICE).eval()(batch()[0])  # drop: needed
    output.sum().backward()


def reloaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)  # load


def resume(digest):
    model, other = Net().to(DEVICE), Net().to(DEVICE)
    state = train(digest, model, torch.optim.Adam(model.parameters())).state_dict()
    checkpoint = reloaded({"model": model.state_dict(), "optimizer": state}, map_location=DEVICE)
    optimizer = torch.optim.Adam(other.parameters())
    other.load_state_dict(checkpoint["model"])
    for each in checkpoint["optimizer"]["state"].values():
        each["step"] = each["step"].cpu()
    optimizer.load_state_dict(checkpoint["optimizer"])
    train(digest, other, optimizer)


def loaded_directly(digest):
    base = torch.randn(6, 4).to(DEVICE)
    names = ("sum", "tensor", "parameter", "copy", "save", "list", "cpu", "data", "assigned")
    loaded = reloaded(
        {
            "base": base,
            "view": base[2:].t(),
            "grad": nn.Parameter(base + 1),
            **{n: base * i for i, n in enumerate(names, 1)},
        }
    )
    loaded["view"].mul_(3)
    weight = nn.Parameter(base.clone())
    weight.data = loaded["assigned"]
    digest.add(weight)
    parameter = nn.Parameter(loaded["parameter"])
    (parameter * loaded["grad"]).sum().backward()
    digest.add(loaded["base"], loaded["view"], loaded["sum"] + base, torch.tensor(loaded["tensor"]), parameter.grad)
    digest.add(loaded["grad"].grad, copy.deepcopy(loaded["copy"]), reloaded(loaded["save"]), loaded["cpu"].cpu())
    digest.add(torch.cat([loaded["list"], base]), loaded["data"].data, loaded["sum"].requires_grad_())


def whole_model(digest):
    train(digest, reloaded(Net().to(DEVICE), weights_only=False))


for scenario in sys.argv[2:]:
    torch.manual_seed(0)
    random.seed(0)
    numpy.random.seed(0)
    result = Digest()
    try:
        globals()[scenario](result)
        print(f"RESULT {scenario} {result.hash.hexdigest()}", flush=True)
    except RuntimeError as error:
        print(f"RESULT {scenario} raised {str(error).splitlines()[0]}", flush=True)
