"""Keeps a representative rank from waiting for ranks that were never started.

The CUDA stub's NCCL answers for them on the GPUs. This does the same for stores and for gloo's side groups.
"""

from __future__ import annotations

import ctypes
import os
from typing import Any, Callable

import torch

from ...channel import emit
from ...events.ranks import LIVE_RANKS, AllRanksNeeded
from ...heartbeat import POINT_TO_POINT
from ...hooks import targets
from . import sharded_checkpoints

_Call = Callable[..., Any]
_members: list[int] = []  # of the group that is being built
_sizes: dict[str, tuple[int, int]] = {}  # how many members each group has, live and in all, by its name
_reasons: set[str] = set()


def install() -> None:
    targets.INIT_PROCESS_GROUP.intercept(_join)


def _live() -> int:
    return int(os.environ.get(LIVE_RANKS, 0))


def _join(original: _Call, *args: Any, **kwargs: Any) -> Any:
    """Join as a representative, if this rank is one. A rank that was forked learns that only now."""
    if _live() and not _members:
        _patch()
    result = original(*args, **kwargs)
    if _live() and "nccl" not in str(torch.distributed.get_backend_config()):
        _need_all("its ranks communicate through gloo")
    return result


def _patch() -> None:
    targets.CREATE_STORE.intercept(_create_store)
    targets.STORE_BARRIER.intercept(lambda *_, **__: None)
    targets.NEW_GROUP.intercept(_build_group)
    targets.GLOO_INIT.intercept(_build_gloo)
    interceptors: dict[str, _Call] = {
        "size": _size,
        "split_group": _split,
        "allgather": _gather,
        "gather": _gather_at_root,
        "allreduce": _reduce,
        "send": _point_to_point,  # isend and irecv come here too
        "recv": _point_to_point,
    }
    for name, interceptor in interceptors.items():
        targets.GROUP_METHODS[name].intercept(interceptor)
    for name in POINT_TO_POINT:
        targets.COLLECTIVES[name].intercept(_point_to_point)
    sharded_checkpoints.install(lambda group: _sizes.get((group or torch.distributed.group.WORLD).group_name, (0, 0)))


def _need_all(reason: str) -> None:
    if reason not in _reasons:
        _reasons.add(reason)
        emit(AllRanksNeeded(reason))


def _create_store(original: _Call, host: str, port: int, rank: int, world_size: int, *args: Any, **kwargs: Any) -> Any:
    return original(host, port, rank, min(world_size, _live()), *args, **kwargs)


def _build_group(original: _Call, size: int, rank: int, members: list[int], *args: Any, **kwargs: Any) -> Any:
    if not members:
        os.putenv("WORLD_SIZE", str(size))  # for the CUDA stub, and not for the script's os.environ
    _members[:] = members or range(size)
    _announce_split(size)
    group, store = original(size, rank, members, *args, **kwargs)
    if isinstance(group, torch.distributed.ProcessGroup):
        _sizes[group.group_name] = _live_members(), size
    return group, store


def _live_members() -> int:
    """Count the group's live ranks. Members are sorted, so the live ones keep their numbers in the group."""
    return sum(member < _live() for member in _members)


def _announce_split(size: int) -> None:
    ctypes.CDLL("libcuda.so.1").oomless_set_split_size(size)


def _split(original: _Call, parent: Any, members: list[int], *args: Any, **kwargs: Any) -> Any:
    _announce_split(len(members))
    return original(parent, members, *args, **kwargs)


def _build_gloo(original: _Call, backend: Any, store: Any, rank: int, size: int, *args: Any, **kwargs: Any) -> None:
    original(backend, store, rank, min(size, _live_members()), *args, **kwargs)


def _size(original: _Call, group: Any) -> int:
    """The group's size, with the absent ranks.

    Some versions of torch ask the backend, and gloo knows only the live members.
    """
    return _sizes.get(group.group_name, (0, 0))[1] or original(group)


def _live_in_gloo(group: Any, tensors: Any) -> int | None:
    """Count the live members of a call that goes to gloo. None where it goes to NCCL, or no member is absent."""
    live, size = _sizes.get(group.group_name, (0, 0))
    if live >= size or not isinstance(tensors, list):
        return None
    return live if not tensors[0].is_cuda or torch.distributed.get_backend(group) == "gloo" else None


def _gather(original: _Call, group: Any, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    live = _live_in_gloo(group, inputs)
    if live is None:
        return original(group, outputs, inputs, *args, **kwargs)
    work = original(group, [pieces[:live] for pieces in outputs], inputs, *args, **kwargs)
    return _mirrored(work, outputs, live)


def _gather_at_root(original: _Call, group: Any, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    """For NCCL this is a receive from each rank, and nothing arrives from those that are absent."""
    live, size = _sizes.get(group.group_name, (0, 0))
    if live >= size or not isinstance(inputs, list) or _live_in_gloo(group, inputs):
        return _gather(original, group, outputs, inputs, *args, **kwargs)
    return _mirrored(original(group, outputs, inputs, *args, **kwargs), outputs, live)


def _mirrored(work: Any, outputs: Any, live: int) -> Any:
    if work is not None:
        work.wait()
    with torch.no_grad():
        for pieces in outputs:
            for rank in range(live, len(pieces)):
                pieces[rank].copy_(pieces[rank % live])
    return work


def _reduce(original: _Call, group: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    live = _live_in_gloo(group, tensors)
    operation = getattr(args[0], "reduceOp", args[0]) if args else torch.distributed.ReduceOp.SUM
    if live is not None and operation == torch.distributed.ReduceOp.SUM:
        with torch.no_grad():
            for tensor in tensors:
                if tensor.dtype != torch.bool:
                    tensor.mul_(len(range(group.rank(), group.size(), live)))
    return original(group, tensors, *args, **kwargs)


def _point_to_point(original: _Call, *args: Any, **kwargs: Any) -> Any:
    _need_all("its ranks send to one another, as the unequal stages of a pipeline do")
    return original(*args, **kwargs)
