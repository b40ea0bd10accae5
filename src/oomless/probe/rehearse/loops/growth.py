"""Reports a loop whose GPU memory rises with each iteration."""

from __future__ import annotations

import math

from ...channel import emit
from ...events.loops import Growth
from ...observe import allocator, phases
from ...observe.gpu import attribution
from .model import LoopExecution

_NEGLIGIBLE = 0.002  # of the GPU
_ASSUMED_LENGTH = 100_000  # of a loop whose end is unknown, only to judge whether its growth is negligible


def measure(run: LoopExecution) -> None:
    """Bring `loop.growth` up to date. A short later pass only confirms what a longer one measured."""
    loop, latest = run.loop, run.loop.history.iterations
    if len(latest) == latest.maxlen or (len(latest) > 1 and latest[-1].levels == latest[-2].levels):
        measured = loop.history.growth()
        if loop.growth and not measured:
            _emit(run, loop.growth[0], 0, 0, None)
        loop.growth = measured


def matters(run: LoopExecution, outer: list[LoopExecution]) -> bool:
    """Whether the growth that was measured comes to more than a negligible share of the GPU."""
    if run.loop.growth is None:
        return False
    position, rate = run.loop.growth
    length = min(_whole_length(run, outer), _ASSUMED_LENGTH if math.isinf(run.length) else math.inf)
    return rate * length > _NEGLIGIBLE * list(allocator.gpus.values())[position].capacity


def report(run: LoopExecution, outer: list[LoopExecution]) -> None:
    measure(run)
    if not matters(run, outer) or run.loop.growth is None:
        return
    iteration, length = (run.loop.clock.ran, _whole_length(run, outer)) if run.outlives_pass else (run.ran, run.length)
    if run.loop.cuts < 2:
        attribution.record(list(allocator.gpus)[run.loop.growth[0]], phases.current())
    _emit(run, *run.loop.growth, iteration, int(length) if length < math.inf else None)


def _whole_length(run: LoopExecution, outer: list[LoopExecution]) -> float:
    """The loop's iterations over all passes, as far as those can be foreseen."""
    epochs = [each.length for each in outer if each.loop.outer or not each.ran]
    passes = math.prod(length for length in epochs if length < math.inf)
    return min(run.length * max(passes, run.loop.clock.passes), run.last_iteration)


def _emit(run: LoopExecution, position: int, rate: int, iteration: int, length: int | None) -> None:
    loop = run.loop
    gpu, peak = list(allocator.gpus.values())[position].index, loop.history.iterations[-1].peaks[position]
    emit(Growth(loop.site, gpu, "train" if loop.trains else phases.current(), rate, peak, iteration, length))
