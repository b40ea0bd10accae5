"""Keeps a loader's workers from making batches that the rehearsal would throw away.

Each worker makes one, and the first a few more, since it is measured. If those are slow, others are asked for only when
the job waits for one. What the queues then lack is counted, and added to the host's memory.
"""

from __future__ import annotations

import copy
from typing import Any, Callable

import torch

from ...compat import dataloader
from ...hooks import targets
from .. import budget
from ..worker_status import status_of

_THOROUGH_WORKERS = 4
_MEASURED = 4  # batches of the first worker
_QUICK_SECONDS = 0.1  # of CPU time, for a batch
_SUSTAINED = 4  # batches that the job has waited for, after which it is taken to want many
_STATE = "_oomless_prefetch"


class _Prefetch:
    def __init__(self, iterator: Any) -> None:
        workers = len(dataloader.workers_of(iterator))
        self.first = [*range(workers), *[0] * (_MEASURED - 1)]  # the workers to be asked, in turn
        self.ask: Callable[[Any], Any] | None = None
        self.withheld = self.waited_for = 0
        self.is_eager = False
        self.has_fetched = False


def install() -> None:
    targets.ASK_WORKER.intercept(_ask)
    targets.ITERATOR_RESET.intercept(_reset)
    if budget.settings.skip_mode == "all":
        targets.FETCH_BY_INDEX.intercept(_make_batch)


def withheld(iterator: Any) -> int:
    """How many more batches a real run would have asked for by now."""
    state = vars(iterator).get(_STATE)
    return state.withheld if state else 0


def _make_batch(proceed: Callable[[Any, Any], Any], fetcher: Any, indices: Any) -> Any:
    """Where there are many workers, the later ones fill their first batch with copies of one sample."""
    worker = torch.utils.data.get_worker_info()
    if worker is None or worker.id < _THOROUGH_WORKERS or vars(fetcher).get(_STATE) or not fetcher.auto_collation:
        return proceed(fetcher, indices)
    vars(fetcher)[_STATE], collate = True, fetcher.collate_fn

    if hasattr(fetcher.dataset, "__getitems__") or not isinstance(indices, list):
        return proceed(fetcher, indices)
    fetcher.collate_fn = lambda samples: collate([*samples, *(copy.deepcopy(samples[0]) for _ in indices[1:])])
    try:
        return proceed(fetcher, indices[:1])
    finally:
        fetcher.collate_fn = collate


def _reset(proceed: Callable[..., Any], iterator: Any, *args: Any, **kwargs: Any) -> Any:
    state = vars(iterator).get(_STATE)
    if state is not None:  # a later epoch of the same workers
        state.first, state.withheld, state.waited_for, state.is_eager = [], 0, 0, False
    return proceed(iterator, *args, **kwargs)


def _ask(proceed: Callable[[Any], Any], iterator: Any) -> None:
    if not dataloader.loads_by_index(iterator):
        proceed(iterator)
        return
    state = vars(iterator).get(_STATE) or vars(iterator).setdefault(_STATE, _Prefetch(iterator))
    state.ask = proceed
    if state.is_eager:
        proceed(iterator)
    elif (
        state.first and not dataloader.batches_given(iterator) and state.first[0] == dataloader.batches_asked(iterator)
    ):
        dataloader.take_turns(iterator, [state.first.pop(0)])
        proceed(iterator)
    else:
        state.withheld += 1


def fetch(proceed: Callable[[Any], Any], iterator: Any) -> Any:
    """Take a real batch."""
    state = vars(iterator).get(_STATE)
    if state is None or state.is_eager:
        return proceed(iterator)
    if not dataloader.batches_awaited(iterator):
        state.waited_for += 1
        _release(state, iterator, range(len(dataloader.workers_of(iterator))), 1)
    batch = proceed(iterator)
    is_quick = not state.has_fetched and status_of(dataloader.workers_of(iterator)[0].pid).seconds < _QUICK_SECONDS
    state.has_fetched = True
    if is_quick or state.waited_for > _SUSTAINED:
        state.is_eager = True
        _release(state, iterator, range(len(dataloader.workers_of(iterator))), state.withheld)
    elif state.first:
        count = min(len(state.first), state.withheld)
        _release(state, iterator, state.first, count)
        del state.first[:count]
    return batch


def _release(state: _Prefetch, iterator: Any, workers: Any, count: int) -> None:
    assert state.ask is not None
    dataloader.take_turns(iterator, workers)
    for _ in range(count):
        state.withheld = max(state.withheld - 1, 0)
        state.ask(iterator)
