"""One training step of a bf16 transformer with seven billion parameters, built on the GPU."""

import resource

import torch
from torch import nn

with torch.device("cuda"):
    torch.set_default_dtype(torch.bfloat16)
    layers = [nn.TransformerEncoderLayer(4096, 32, 18432, batch_first=True) for _ in range(32)]
    model = nn.Sequential(nn.Embedding(32000, 4096), *layers, nn.Linear(4096, 32000))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
tokens = torch.randint(32000, (1, 1024)).cuda()
loss = nn.functional.cross_entropy(model(tokens)[0].float(), tokens[0])
loss.backward()
norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
optimizer.step()
parameters = sum(each.numel() for each in model.parameters())
print("RESULTS", [parameters, loss.item(), norm.item(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024])
