"""Names the container that grows, by counting the items of all that can be reached, twice."""

from __future__ import annotations

import collections
import gc
import itertools
import numbers
from typing import Any, Iterator

import torch

from ...compat.tensors import no_torch_function
from ...compat.variables import local_variables
from ...events.host import LeakOwner
from ...inspect import sites
from ...inspect.objects import Reached
from .. import libraries
from .deep_size import DeepSize
from .object_graph import length, name_of, reachable, site_of

_SECONDS = 0.05
_ITEMS = 8
_PROBES = 32
_NUMBER_BYTES = 2000  # more than one takes, or a dict of them
_LONGEST_TABLE = 5_000_000
_MOST_GRAPH_NODES = 200_000
_DATASET = "dataset"


class ContainerCounts:
    """The lengths of the job's containers at one iteration.

    It holds only names and numbers, so it keeps nothing of the job's alive.
    """

    def __init__(self, iteration: int, dataset: Any, with_variables: bool) -> None:
        self._iteration, self._with_variables = iteration, with_variables
        self._kept: tuple[str, int] | None = None  # the owner's path, and its items when it was found
        nodes = self._nodes(dataset)[0]
        self._counts = {node.path: _count(node.value) for node in nodes}
        self._graph_nodes = sum(count for _, count in _graphs(nodes))

    def find_owner(self, iteration: int, dataset: Any, rate: float = 0) -> LeakOwner | None:
        """The container that has gained the most bytes since. `rate` is what the heap gains in an iteration."""
        nodes, in_dataset = self._nodes(dataset)
        gains, risen = [], rate * (iteration - self._iteration)
        for node in nodes:
            count, before = _count(node.value), self._counts.get(node.path)
            if count is not None and before is not None and count > before:
                if _holds_numbers(node.value) and (count - before) * _NUMBER_BYTES < risen:
                    continue  # most jobs keep a history of their losses
                weight = DeepSize(node.value, _ITEMS) if not _is_cache(node.value) else None
                size = weight.total / count if weight else float("inf")
                gains.append((size * (count - before), count - before, node, weight))
        if not gains:
            return self._growing_graph(nodes, iteration)
        _, items, node, weight = max(gains, key=lambda gain: gain[0])
        self._kept = node.path, _count(node.value) or 0
        room = _capacity(node.value)
        most = None if room is None else int(room * (iteration - self._iteration) / items)
        return LeakOwner(
            name_of(node), site_of(node), id(node.value) in in_dataset, bool(weight and weight.has_graph), most
        )

    def _growing_graph(self, nodes: list[Reached], iteration: int) -> LeakOwner | None:
        """A tensor that each iteration chains to its own graph, as a running mean that is not detached does."""
        graphs = list(_graphs(nodes))
        total = sum(count for _, count in graphs)
        self._graph_nodes = self._graph_nodes or total  # they were first counted where none is built, as in validation
        if total - self._graph_nodes < max(iteration - self._iteration, _ITEMS):
            return None
        node = max(graphs, key=lambda each: each[1])[0]
        return LeakOwner(name_of(node), site_of(node), False, True, None)

    def still_keeps(self, dataset: Any) -> bool | None:
        """Whether the owner has all that it had. None if none was found."""
        if self._kept is None:
            return None
        path, count = self._kept
        return any(node.path == path and (_count(node.value) or 0) >= count for node in self._nodes(dataset)[0])

    def _nodes(self, dataset: Any) -> tuple[list[Reached], set[int]]:
        nodes = reachable([(_DATASET, dataset)], _SECONDS)
        in_dataset = {id(node.value) for node in nodes}
        if self._with_variables:
            nodes += [node for node in reachable(_variables(), _SECONDS) if id(node.value) not in in_dataset]
        return nodes, in_dataset


def _variables() -> Iterator[tuple[str, Any]]:
    callers = [frame for frame in sites.frames() if sites.is_user(frame.f_code.co_filename)]
    for frame in callers:
        yield from list(local_variables(frame).items())
    for frame in callers:
        yield from [(name, value) for name, value in list(frame.f_globals.items()) if not name.startswith("__")]


def _graphs(nodes: list[Reached]) -> Iterator[tuple[Reached, int]]:
    """The tensors that have a graph, each with the nodes in it that no earlier one has."""
    seen: set[Any] = set()
    for node in nodes:
        with no_torch_function():  # a subclass may take the question for a use, and allocate
            waiting, before = [node.value.grad_fn] if issubclass(type(node.value), torch.Tensor) else [], len(seen)
        while waiting and len(seen) < _MOST_GRAPH_NODES:
            function = waiting.pop()
            if function is not None and function not in seen:
                seen.add(function)
                waiting += [each for each, _ in function.next_functions]
        if len(seen) > before:
            yield node, len(seen) - before


def _holds_numbers(value: Any) -> bool:
    last = value[-1] if type(value) is list else None
    return all(isinstance(each, numbers.Number) for each in (last.values() if type(last) is dict else [last]))


def _is_cache(value: Any) -> bool:
    return type(value).__name__ == "_lru_cache_wrapper"


def _count(value: Any) -> int | None:
    if _is_cache(value):
        return value.cache_info().currsize
    count = length(value)
    if type(value) is list and count and count <= _LONGEST_TABLE:
        probes = value[:: count // _PROBES + 1]
        if sum(item is None for item in probes) > _PROBES // 2:  # a table that is filled in as it is used
            return sum(item is not None for item in value)
    return count


def _capacity(value: Any) -> int | None:
    if _is_cache(value):
        return value.cache_info().maxsize
    return value.maxlen if issubclass(type(value), collections.deque) else None


def hidden_owner(iterations: int) -> LeakOwner | None:
    """A holder that no variable leads to: one in a library's globals, or the list inside an `itertools.cycle`."""
    cycles = (each for each in gc.get_objects() if type(each) is itertools.cycle)
    saved = max((len(part) for each in cycles for part in gc.get_referents(each) if type(part) is list), default=0)
    if saved >= max(iterations // 2, _ITEMS):
        return LeakOwner("itertools.cycle", sites.line_matching(r"\bcycle\("), False, False, None, "cycle", saved)
    return next(filter(None, (find() for find in libraries.host_holders)), None)
