"""Two ranks load data in workers, reduce over gloo, and save and reload a checkpoint."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
loader = torch.utils.data.DataLoader(torch.ones(8, 1000), batch_size=2, num_workers=2)
total = sum(batch.sum() for batch in loader)
dist.all_reduce(total)
if dist.get_rank() == 0:
    torch.save(total, "last.pt")
dist.barrier()
sys.stdout.write(f"total {torch.load('last.pt').item()}\n")
dist.destroy_process_group()
