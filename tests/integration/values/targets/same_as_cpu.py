"""Trains small models on the CPU and on the GPU, and prints how far their weights end up apart."""

import copy
import json

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint


class Recurrent(nn.Module):
    def __init__(self, layer, packed=False):
        super().__init__()
        self.layer, self.packed, self.head = layer, packed, nn.LazyLinear(4)

    def forward(self, x):
        if self.packed:
            _, state = self.layer(pack_padded_sequence(x, [6, 6, 5, 4, 3, 3, 2, 1], batch_first=True))
            return self.head(state[-1])
        return self.head(self.layer(x)[0][:, -1])


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTMCell(16, 8), nn.GRUCell(8, 4)

    def forward(self, x):
        state = hidden = None
        for each in x.unbind(1):
            state = self.lstm(each, state)
            hidden = self.gru(state[0], hidden)
        return hidden


class Attention(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.embed, self.norm, self.head = nn.Embedding(20, 16), nn.RMSNorm(16), nn.Linear(16, 4)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout, batch_first=True)

    def forward(self, ids):
        x = self.norm(self.layer(self.embed(ids), src_key_padding_mask=ids == 0))[:, None]
        return self.head(F.scaled_dot_product_attention(x, x, x, is_causal=True).mean((1, 2)))


def convolutional():
    block = [nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return nn.Sequential(*block, nn.Conv2d(8, 8, 3, groups=8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9, weight_decay=0.01)


def adam(parameters, **options):
    return torch.optim.AdamW(parameters, lr=0.01, eps=1e-4, **options)


def train(model, inputs, device, optimizer=sgd, half=False, forward=lambda model, x: model(x)):
    model = copy.deepcopy(model).to(device)
    optimizer, labels = optimizer(model.parameters()), torch.arange(8, device=device) % 4
    half = half and device == "cuda"
    scaler = torch.amp.GradScaler(enabled=half, init_scale=256)
    for _ in range(3):
        optimizer.zero_grad()
        with torch.autocast("cuda", enabled=half):
            loss = F.cross_entropy(forward(model, inputs.to(device)), labels)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    return weights(model)


def in_parallel(model, x):
    return nn.parallel.data_parallel(model, x) if x.is_cuda else model(x)


def weights(model):
    return torch.cat([each.cpu().flatten().float() for each in model.state_dict().values() if each.dim()])


def compare(model, inputs, **options):
    model(inputs)
    on_cpu, on_gpu = (train(model, inputs, device, **options) for device in ("cpu", "cuda"))
    return {"moved": (on_cpu - weights(model)).abs().max().item(), "apart": (on_cpu - on_gpu).abs().max().item()}


def with_dropout(model, inputs, seed, **options):
    torch.cuda.manual_seed(seed)
    return train(model, inputs, "cuda", **options)


def repeats(model, inputs):
    model(inputs)
    first = with_dropout(model, inputs, 1)
    recomputed = with_dropout(model, inputs, 1, forward=lambda model, x: checkpoint(model, x, use_reentrant=False))
    others = [with_dropout(model, inputs, 1), recomputed, with_dropout(model, inputs, 2)]
    return [torch.equal(first, other) for other in others]


torch.manual_seed(0)
images, series, ids = torch.randn(8, 3, 12, 12), torch.randn(8, 6, 16), torch.randint(1, 20, (8, 8))
ids[::2, -2:] = 0
results = {
    "convolution, SGD": compare(convolutional(), images),
    "convolution, Adam": compare(convolutional(), images, optimizer=adam),
    "convolution, fused Adam": compare(convolutional(), images, optimizer=lambda each: adam(each, fused=True)),
    "attention": compare(Attention(), ids),
    "LSTM": compare(Recurrent(nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True)), series),
    "packed GRU": compare(Recurrent(nn.GRU(16, 8, batch_first=True), packed=True), series),
    "cells": compare(Cells(), series),
    "DataParallel": compare(Cells(), series, forward=in_parallel),
    "fp16 convolution": compare(convolutional(), images, half=True),
    "fp16 attention": compare(Attention(), ids, half=True),
    "dropout": repeats(Attention(0.3), ids),
}
print("RESULTS", json.dumps(results))
