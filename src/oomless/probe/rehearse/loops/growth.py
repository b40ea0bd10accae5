"""Reports a loop whose GPU memory rises with each iteration."""

from __future__ import annotations

import math

from ...channel import emit
from ...events.loops import Growth
from ...watch import allocator, phases
from ...watch.gpu import census
from .model import Run

_NEGLIGIBLE = 0.002  # of the card
_ASSUMED_LENGTH = 100_000  # of a loop whose end is unknown, only to judge whether its growth is negligible


def matters(run: Run, outer: list[Run]) -> bool:
    """Keeps `loop.growth` up to date. A short later pass only confirms what a longer one measured."""
    loop, history = run.loop, run.loop.history
    turns = history.turns
    if len(turns) == turns.maxlen or (len(turns) > 1 and turns[-1].levels == turns[-2].levels):
        measured = history.growth()
        if loop.growth and not measured:
            _emit(run, loop.growth[0], 0, 0, None)
        loop.growth = measured
    if loop.growth is None:
        return False
    length = min(_whole_length(run, outer), _ASSUMED_LENGTH if math.isinf(run.length) else math.inf)
    card = list(allocator.cards.values())[loop.growth[0]]
    return loop.growth[1] * length > _NEGLIGIBLE * card.capacity


def report(run: Run, outer: list[Run]) -> None:
    if not matters(run, outer) or run.loop.growth is None:
        return
    iteration, length = (run.loop.clock.ran, _whole_length(run, outer)) if run.outlives_pass else (run.ran, run.length)
    if run.loop.cuts < 2:
        census.record(list(allocator.cards)[run.loop.growth[0]], phases.current())
    _emit(run, *run.loop.growth, iteration, int(length) if length < math.inf else None)


def _whole_length(run: Run, outer: list[Run]) -> float:
    """Over all passes, as far as those can be foreseen."""
    epochs = [each.length for each in outer if each.loop.outer or not each.ran]
    passes = math.prod(length for length in epochs if length < math.inf)
    return min(run.length * max(passes, run.loop.clock.passes), run.last_iteration)


def _emit(run: Run, position: int, rate: int, iteration: int, length: int | None) -> None:
    loop = run.loop
    card, peak = list(allocator.cards.values())[position].index, loop.history.turns[-1].peaks[position]
    emit(Growth(loop.site, card, "train" if loop.trains else phases.current(), rate, peak, iteration, length))
