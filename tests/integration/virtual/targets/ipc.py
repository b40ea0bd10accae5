"""A CUDA tensor passed to a spawned process, on a 2GiB GPU."""

import torch
import torch.multiprocessing as mp
from checks import MIB, run_all


def borrower(inbox, outbox):
    tensor = inbox.get()
    seen = tensor.tolist()
    tensor.copy_(torch.tensor([4, 5, 6]))
    outbox.put(seen)
    inbox.get()


def check_the_borrower_sees_the_data_and_pays_for_a_context():
    spawn = mp.get_context("spawn")
    inbox, outbox = spawn.Queue(), spawn.Queue()
    tensor = torch.tensor([1, 2, 3], device="cuda")
    alone = torch.cuda.mem_get_info()[0]
    child = spawn.Process(target=borrower, args=(inbox, outbox), daemon=True)
    child.start()
    inbox.put(tensor)
    assert outbox.get(timeout=200) == [1, 2, 3] and tensor.tolist() == [4, 5, 6]
    assert alone - torch.cuda.mem_get_info()[0] == 400 * MIB
    inbox.put(None)
    child.join()
    assert torch.cuda.mem_get_info()[0] == alone


if __name__ == "__main__":
    run_all(globals())
