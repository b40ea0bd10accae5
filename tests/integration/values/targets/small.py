"""Checks the values that a script sees on the GPU. It prints each check that holds, and goes on after a failure."""

import io
import math
import os
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

early_pool = ThreadPoolExecutor(1)
early_pool.submit(int).result()
values = sys.modules["_oomless_probe.rehearse.values"]


def checked(function):
    try:
        function()
        print("holds:", function.__name__)
    except Exception:
        traceback.print_exc()


def synthetic(*shape):
    return torch.rand(*shape, 8, device="cuda").matmul(nn.Linear(8, 1024, device="cuda").weight.t())[..., 0]


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def same(on_gpu, on_cpu):
    torch.testing.assert_close(on_gpu.cpu(), on_cpu)


@checked
def sizes_pass_through_the_gpu():
    size = torch.empty(2, dtype=torch.long, device="cuda")
    size[0], size[1] = 640, 480
    assert size.tolist() == [640, 480]
    assert (size // 32).prod().item() == 300


@checked
def large_masks_are_true():
    labels = torch.randint(5, (16, 1024, 1024), dtype=torch.uint8)
    assert (labels.cuda() == 3).count_nonzero().item() == (labels == 3).count_nonzero().item()


@checked
def shapes_follow_true_values():
    x = torch.tensor([3, 1, 3, 0, 2, 2])
    for work in (torch.nonzero, torch.unique, torch.bincount, torch.repeat_interleave, lambda x: x[x > 1], F.one_hot):
        same(work(x.cuda()), work(x))


@checked
def a_value_is_what_it_was_when_it_was_used():
    host = torch.ones(4)
    x = host.cuda()
    before = x * 2
    host.zero_(), x[1:3].add_(5)
    assert (before.tolist(), x.tolist()) == ([2, 2, 2, 2], [1, 6, 6, 1])


@checked
def random_programs_agree_with_the_cpu():
    moves = [
        lambda a, b: a + b,
        lambda a, b: a.t().clone(),
        lambda a, b: a.t(),
        lambda a, b: a.mul_(-1),
        lambda a, b: a[1:3].copy_(b[:2] % 7).new_ones(4, 4),
        lambda a, b: torch.where(a > b, a, 3 - b),
        lambda a, b: a.masked_fill_(b.clone() > 5, 1),
        lambda a, b: (a % 5).cumsum(1).sort(0).values,
        lambda a, b: torch.add(a % 9, 1, out=b.new_empty(0)),
        lambda a, b: torch.cat([a[:2], b[2:]]).index_put_((torch.tensor([0, 3]),), b[1] % 3),
        lambda a, b: a + int(b[0, 0]) % 3,
    ]
    pools = [[torch.arange(16, device=device).view(4, 4) + n for n in range(4)] for device in ("cpu", "cuda")]
    for move, first, second, place in torch.randint(44, (600, 4), generator=torch.Generator().manual_seed(1)).tolist():
        for pool in pools:
            pool[place % 4] = moves[move % 11](pool[first % 4], pool[second % 4])
    for on_cpu, on_gpu in zip(*pools):
        same(on_gpu, on_cpu)


@checked
def every_thread_computes():
    found = []
    thread = threading.Thread(target=lambda: found.append(torch.arange(5, device="cuda").sum().item()))
    thread.start()
    thread.join()
    assert found == [10]
    assert early_pool.submit(lambda: (torch.arange(5).cuda() * 2).sum().item()).result() == 20


@checked
def modes_and_subclasses_compute():
    class Tagged(torch.Tensor):
        pass

    tagged = torch.arange(4, device="cuda").as_subclass(Tagged)

    for context in (
        torch.inference_mode(),
        torch.autocast("cuda"),
        torch.device("cuda"),
    ):
        with context:
            assert (tagged * 2).tolist() == [0, 2, 4, 6]
    with FlopCounterMode(display=False):
        assert (torch.arange(4, device="cuda") * 2).tolist() == [0, 2, 4, 6]


@checked
def the_gpu_may_be_the_default():
    torch.set_default_tensor_type(torch.cuda.HalfTensor)
    try:
        assert torch.arange(4).float().cumsum(0).tolist() == [0, 1, 3, 6]
        assert 0 < torch.empty(100_000).max().item() < 1
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)


@checked
def a_dataset_on_the_gpu_is_true():
    loader = DataLoader(TensorDataset(torch.arange(6, device="cuda")), batch_size=2)
    assert [batch.tolist() for (batch,) in loader] == [[0, 1], [2, 3], [4, 5]]


@checked
def synthetic_values_are_plausible():
    x = synthetic(2000)
    assert x.min() > 0 and x.max() < 1 and x.std() > 0
    assert math.isfinite((x - 5).log().sum().item()) and math.isfinite((x / (x - x)).mean().item())
    torch.distributions.Categorical(probs=synthetic(100, 100).softmax(-1), validate_args=True).sample()
    huge = torch.empty(40_000_000, device="cuda")
    assert huge.isfinite().all() and not huge.isnan().any()
    assert huge.cpu().min() > 0


@checked
def kernels_that_test_their_operands_pass():
    assert torch.normal(synthetic(2000), synthetic(2000)).isfinite().all()
    assert torch.multinomial(torch.tensor([0.0, 0, 1], device="cuda"), 1).item() == 2


@checked
def sparse_gradients_have_their_true_size():
    table = nn.Embedding(1000, 8, sparse=True).cuda()
    table(torch.tensor([1, 2, 2]).cuda()).sum().backward()
    assert table.weight.grad.coalesce().indices().tolist() == [[1, 2]]
    torch.optim.SparseAdam(table.parameters()).step()


@checked
def replicas_get_their_buffers():
    class Scale(nn.Module):
        def forward(self, x):
            return x * self.factor

    scale = Scale()
    scale.register_buffer("factor", torch.tensor([3]))
    assert nn.DataParallel(scale.cuda())(torch.arange(4).cuda()).tolist() == [0, 3, 6, 9]


@checked
def solvers_accept_synthetic_matrices():
    matrix = synthetic(40, 40)
    for solve in (torch.linalg.cholesky, torch.linalg.inv, torch.linalg.eigvals, torch.linalg.svdvals):
        assert solve(matrix).isfinite().all()


@checked
def checkpoints_keep_small_values_and_are_finite():
    file = io.BytesIO()
    torch.save([torch.arange(3, device="cuda") * 2, nn.Linear(512, 512).cuda().weight], file)
    counter, weight = torch.load(io.BytesIO(file.getvalue()))
    assert counter.tolist() == [0, 2, 4] and 0 < weight.cpu().min() <= weight.cpu().max() < 1


@checked
def recomputation_finds_the_same_shapes():
    router = nn.Linear(128, 64, device="cuda")

    def route(x):
        return x[router(F.dropout(x, 0.5)).argmax(1) < 20].sin()

    checkpoint(route, torch.rand(300, 128, device="cuda", requires_grad=True), use_reentrant=False).sum().backward()


@checked
def the_scaler_never_skips():
    for options in ({"foreach": False}, {"foreach": True}, {"fused": True}):
        model, scaler = nn.Linear(128, 128, device="cuda"), torch.amp.GradScaler()
        optimizer = torch.optim.Adam(model.parameters(), **options)
        for _ in range(3):
            with torch.autocast("cuda"):
                loss = model(torch.rand(8, 128, device="cuda")).square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            assert nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True) > 0
            scaler.step(optimizer)
            scaler.update()
        assert len(optimizer.state) == 2 and scaler.get_scale() == 65536
        assert "fused" in options or optimizer.state[model.bias]["step"] == 3


@checked
def host_memory_is_bounded():
    before, host = resident_bytes(), torch.empty(100_000, dtype=torch.long)
    kept = [host.fill_(n).cuda() for n in range(1500)]  # 1.2 GB, in pieces that the CUDA stub really copies
    assert resident_bytes() - before < 650 << 20
    assert kept[-1][0].item() == 1499


def turns(key, work, count=6):
    """What each iteration gave, and whether its operators were computed."""
    found = []
    for turn in range(count):
        values.begin_iteration(key, replay=turn > 0)
        found.append((work(turn), not values.dispatch.state.replaying))
    values.resume()
    return [list(each) for each in zip(*found)]


@checked
def replay_repeats_what_was_read():
    x = torch.arange(10, device="cuda")
    results, computed = turns("steady", lambda _: (x[x > 6].tolist(), len((synthetic(2000) > 0.5).nonzero())))
    assert results == [([7, 8, 9], results[0][1])] * 6
    assert computed == [True, True, False, False, False, False]


@checked
def replay_is_declined_where_true_values_change():
    counter = torch.zeros((), dtype=torch.long, device="cuda")
    assert turns("counter", lambda _: bool(counter.add_(1) % 5 == 0))[0] == [False] * 4 + [True, False]
    assert turns("lengths", lambda turn: torch.arange(turn + 1).cuda().max().item())[0] == list(range(6))


@checked
def replay_stops_at_a_new_read():
    results, computed = turns("logging", lambda turn: synthetic(2000).mean().item() if turn == 3 else 0.5)
    assert computed == [True, False, False, True, False, False] and 0 < results[3] < 1


@checked
def backward_after_a_replay_finds_its_shapes():
    x, mask = torch.rand(1000, device="cuda", requires_grad=True), torch.arange(1000, device="cuda")

    def work(turn):
        loss = x[mask < 37].sum()
        if turn == 4:
            values.resume()
        loss.backward()

    assert turns("masked", work)[1] == [True, True, False, False, True, False]
