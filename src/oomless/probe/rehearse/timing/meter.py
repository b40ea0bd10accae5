"""Sums up the operators of one visit of a stretch, as the values layer passes them on."""

from __future__ import annotations

import collections
import ctypes
import functools
import math
import threading
from typing import Any, Callable

from ...compat.autograd import backward_pass
from ...events.timing import OperatorGroup, OperatorsSampled
from ...guard import guarded
from .. import budget
from ..values.operators import Operator
from . import costs
from .costs import OperatorCost


@functools.lru_cache(maxsize=None)
def _counter(name: str) -> Callable[[], int]:
    counter = getattr(ctypes.PyDLL("libcuda.so.1"), f"oomless_{name}_launches")
    counter.restype = ctypes.c_uint64
    return counter


class _Running(threading.local):
    inner: int | None = None  # the launches of the copies inside the running operator; None outside one
    has_copied = False


class Meter:
    def __init__(self) -> None:
        self._of_thread, self._thread = _counter("thread"), _Running()
        self._before = _counter("kernel")(), _counter("graph")(), budget.done.reads
        self._seen: collections.Counter[tuple[OperatorCost, int]] = collections.Counter()  # by cost and launches
        self._owner = threading.get_ident()
        self._replicas: set[int] = set()  # the GPUs of the threads that DataParallel starts

    def __call__(self, operator: Operator, call: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Run an operator by `call(*args, **kwargs)`."""
        thread, start = self._thread, self._of_thread()
        around = thread.inner
        thread.inner, thread.has_copied = 0, False
        try:
            results = call(*args, **kwargs)
            self._note(operator, args, kwargs, results, self._of_thread() - start - thread.inner)
            return results
        finally:
            thread.inner, thread.has_copied = None if around is None else around + self._of_thread() - start, True

    @guarded
    def _note(self, operator: Operator, args: Any, kwargs: dict[str, Any], results: Any, launches: int) -> None:
        if operator.name == "aten::copy_":
            cost = costs.of_copy(*args[:2])
        elif operator.name.startswith("c10d::"):
            cost = costs.of_collective(operator, args)
        else:
            cost = costs.of_operator(operator, args, kwargs, results)
            if cost.kind == "pointwise" and self._thread.has_copied and not launches:
                return  # it is made of copies, as `clone` is
            if cost.flops and threading.get_ident() != self._owner and backward_pass() < 0:
                self._replicas.add(args[1].get_device() if cost.kind == "matmul" else args[0].get_device())
        self._seen[cost, launches] += 1

    def finish(self, number: int, allocated_bytes: int) -> OperatorsSampled:
        groups: dict[Any, OperatorGroup] = {}
        seen = list(self._seen.items())
        for (cost, launches), count in seen:
            key = cost.kind, cost.precision, *(math.frexp(figure)[1] for figure in cost[2:])
            group = groups.setdefault(key, OperatorGroup(cost.kind, cost.precision, 0, 0, 0, 0))
            group.count += count
            group.launches += max(launches, 1) * count
            group.flops += cost.flops * count
            group.bytes += cost.bytes * count
            group.elements += cost.elements * count
        kernels, graphs, reads = self._before
        unseen = _counter("kernel")() - kernels - sum(launches * count for (_, launches), count in seen)
        return OperatorsSampled(
            number,
            list(groups.values()),
            allocated_bytes,
            max(unseen, 0),
            _counter("graph")() - graphs,
            budget.done.reads - reads,
            max(len(self._replicas), 1),
        )
