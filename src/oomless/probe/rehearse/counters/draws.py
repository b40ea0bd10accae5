"""Makes the loop's random draws give the extremes that a run of its length meets.

No function is replaced. The generator is wound on to just before such an outcome, and the job then draws it.
"""

from __future__ import annotations

import random
from typing import Any, Callable, NamedTuple, Sequence

import torch

from ...channel import emit
from ...events.loops import DrawSteered
from ...inspect import sites
from . import libraries
from .scope import Scope
from .terms import CHANCE, UNKNOWN, Value, is_array, is_number, is_plain, is_scalar, is_tensor

_TORCH_DRAWS = (torch.rand, torch.randint, torch.randn)
_NO_DRAWS = ("seed", "shuffle", "getstate", "setstate", "get_state", "set_state", "spawn")
_MOST_DRAWS, _MOST_NUMBERS, _FEW_OUTCOMES = 10_000, 4, 8
_CERTAINTY = 3  # an outcome counts if the real run would draw it this often
_OF_CHANCE = frozenset([CHANCE])


class _Generator(NamedTuple):
    save: Callable[[], Any]
    restore: Callable[[Any], object]


class _DrawSite:
    def __init__(self) -> None:
        self.draws = 0
        self.wanted: list[Any] = [max, max, min, min]  # each twice, since a step holds parts of the one before
        self.arguments: str | None = None


class _Odds:
    """The innermost loop's iterations, which its pacing keeps up to date."""

    ran = 1
    expected = 0.0  # in the real run


odds = _Odds()
_sites: dict[Any, _DrawSite] = {}


def _generator_of(function: Any, keywords: dict[str, Any]) -> _Generator | None:
    if any(function is each for each in _TORCH_DRAWS):
        own = keywords.get("generator") or torch.default_generator
        return _Generator(own.get_state, own.set_state) if isinstance(own, torch.Generator) else None
    holder = getattr(function, "__self__", None)
    if getattr(function, "__name__", "") in _NO_DRAWS:
        return None
    if type(holder) is random.Random:
        return _Generator(holder.getstate, holder.setstate)
    if type(holder).__module__.startswith("numpy.random"):
        if hasattr(holder, "get_state"):
            return _Generator(holder.get_state, holder.set_state)  # type: ignore[union-attr]
        bits: Any = getattr(holder, "bit_generator", None)
        return bits and _Generator(lambda: bits.state, lambda state: setattr(bits, "state", state))
    return None


def draw(scope: Scope, node: Any, function: Any, given: Sequence[Value], named: dict[str, Value]) -> Value | None:
    """The outcome of a call, or None if the function draws nothing."""
    if not libraries.module_of(function).startswith(("random", "_random", "numpy.random", "torch")):
        return None
    arguments, keywords = [each.real for each in given], {name: each.real for name, each in named.items()}
    generator = _generator_of(function, keywords)
    if generator is None:
        return None
    scope.draws += 1
    if not _is_small(function, arguments, keywords):
        return None if function in _TORCH_DRAWS else Value(doubts=_OF_CHANCE)
    scope.recording.dependences += 1
    if scope.draws > 1 or not scope.is_user or _is_recomputed():
        return Value(doubts=frozenset([scope.recording.unreadable, CHANCE]))
    start = generator.save()
    try:
        first = function(*arguments, **keywords)
        generator.restore(start)
        if _numbers_in(first) > _MOST_NUMBERS:
            return Value(doubts=_OF_CHANCE)
        _steer(
            scope, node, generator, lambda: function(*arguments, **keywords), repr(list(filter(is_scalar, arguments)))
        )
        start = generator.save()
        return Value(function(*arguments, **keywords), doubts=_OF_CHANCE)
    except Exception:  # so will the job's own call
        return Value(doubts=_OF_CHANCE)
    finally:
        generator.restore(start)


def _is_small(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> bool:
    """Whether the draw can be repeated at no cost, and with no effect but on its generator."""
    values = [*arguments, *(value for name, value in keywords.items() if name != "generator")]
    if any(value is UNKNOWN or not (is_plain(value) or type(value) in (list, tuple)) for value in values):
        return False
    shape = keywords.get("size", ())
    if any(function is each for each in _TORCH_DRAWS):
        is_on_host = torch.device(keywords.get("device") or torch.empty(0).device).type == "cpu"
        shape = shape or (arguments[-1] if arguments and not is_number(arguments[-1]) else arguments)
        return is_on_host and torch.Size(shape).numel() <= _MOST_NUMBERS
    return shape is None or torch.Size([shape] if is_number(shape) else shape).numel() <= _MOST_NUMBERS


def _is_recomputed() -> bool:
    """Whether this is inside a checkpointed block, which must draw alike twice."""
    return any(frame.f_code.co_filename.endswith("/utils/checkpoint.py") for frame in sites.frames())


def _numbers_in(outcome: Any) -> int:
    return outcome.numel() if is_tensor(outcome) else outcome.size if is_array(outcome) else 1


def _rank(outcome: Any) -> Any:
    """A number that orders outcomes, or else one that only tells them apart."""
    if is_tensor(outcome) or is_array(outcome):
        return float(outcome.sum())
    if type(outcome) in (tuple, list) and all(map(is_number, outcome)):
        return sum(outcome)
    return outcome if is_number(outcome) else sum(map(ord, repr(outcome))) if is_plain(outcome) else id(outcome)


def _steer(scope: Scope, node: Any, generator: _Generator, call: Callable[[], Any], arguments: str) -> None:
    key = (node, scope.caller and scope.caller.node)  # as with branches, each caller has its own
    site = _sites.get(key) or _sites.setdefault(key, _DrawSite())
    site.draws += 1
    tries = int(min(odds.expected * min(site.draws / odds.ran, 1) / _CERTAINTY, _MOST_DRAWS))
    is_first, is_resized, site.arguments = site.arguments is None, site.arguments not in (None, arguments), arguments
    if site.wanted:
        choose = site.wanted.pop(0)
        scope.recording.segment.is_steered = True
    elif is_resized and scope.recording.segment.sizes:
        choose, tries = max, min(tries, _MOST_DRAWS // 50)
    else:
        return
    start = generator.save()
    ranks = [_rank(call()) for _ in range(max(tries, 1))]
    if is_first:
        emit(DrawSteered(sites.locate(scope.code.co_filename, node.lineno)))
        outcomes = sorted(set(ranks))
        for each in outcomes[1:-1] if len(outcomes) <= _FEW_OUTCOMES else ():
            site.wanted.append(lambda found, each=each: each if each in found else found[0])
    generator.restore(start)
    for _ in range(ranks.index(choose(ranks))):
        call()
