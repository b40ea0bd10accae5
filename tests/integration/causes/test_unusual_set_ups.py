"""Allocators and loaders that are not the default."""

import pytest
from support import check, run

FILLS = "import torch\nkept = [torch.empty(600 << 20, dtype=torch.uint8, device='cuda') for _ in range({})]"
ASYNC = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}


@pytest.mark.parametrize(("blocks", "verdict"), [(1, "ok"), (9, "fails")])
def test_cuda_malloc_async_gets_a_firm_verdict(tmp_path, blocks, verdict):
    result = check("-c", FILLS.format(blocks), cwd=tmp_path, gpu="4GiB", env=ASYNC)
    failure = result.report["failure"]
    assert result.report["verdict"] == verdict, result
    assert failure is None or (failure["kind"], failure["requested_bytes"]) == ("gpu_oom", 600 << 20), result


def test_a_request_that_is_rejected_beforehand_gets_its_cause(tmp_path):
    code = "import torch; torch.empty(5 << 30, dtype=torch.uint8, device='cuda')"
    result = run("-c", code, cwd=tmp_path, gpu="4GiB", env={"PYTORCH_CUDA_ALLOC_CONF": "throw_on_cudamalloc_oom:True"})
    assert "preemptively" in result.report["failure"]["message"], result
    assert (result.report["failure"]["requested_bytes"], result.causes) == (5 << 30, ["single_huge_request"]), result


UNORDERED = """
import time, torch
class Uneven(torch.utils.data.Dataset):
    def __len__(self): return 12
    def __getitem__(self, index):
        time.sleep(0.5 * (index == 0))
        return torch.full((9000 if index == 3 else 8,), index)
for batch in torch.utils.data.DataLoader(Uneven(), num_workers=2, in_order=False):
    torch.empty(batch.numel() << 20, dtype=torch.uint8, device="cuda")
"""


def test_batches_that_come_out_of_order_keep_their_indices(tmp_path):
    result = run("-c", UNORDERED, cwd=tmp_path, gpu="4GiB")
    assert [each["evidence"]["index"] for each in result.report["findings"] if "index" in each["evidence"]][:1] == [3]
