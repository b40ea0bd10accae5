"""Reports the peaks that a loop would have with the GPU memory that it has not been given."""

from __future__ import annotations

import math

from ...channel import emit
from ...events.loops import Growth
from ...observe import allocator, phases
from ...observe.gpu import attribution
from .model import LoopExecution

_NEGLIGIBLE = 0.002  # of the GPU
_ASSUMED_LENGTH = 100_000  # of a loop whose end is unknown, only to judge whether its growth is negligible


def matters(run: LoopExecution) -> bool:
    """Whether the loop's growth is worth running for. What a validation collects is, however small."""
    if run.loop.ledger.rate is None:
        return False
    position, rate = run.loop.ledger.rate
    length = _ASSUMED_LENGTH if math.isinf(run.in_all) else run.in_all
    is_collecting = not run.loop.trains and run.loop.passes == 1
    return is_collecting or rate * length > _NEGLIGIBLE * _capacity(position)


def after_cut(run: LoopExecution, iterations: float, steps: int, is_used_later: bool = False) -> None:
    """Account for the iterations that have just been left out, which are infinite where the loop's end is unknown."""
    ledger = run.loop.ledger
    if math.isinf(iterations):
        if ledger.rate and matters(run):
            _emit(run, ledger.rate[1], 0, None, is_used_later)
        return
    owed = ledger.owed_for(iterations, run.left_out, run.loop.outer)
    if owed > 0:
        span = max(steps if run.loop.trains else int(iterations), 1)
        _emit(run, -(-owed // span), span, span, is_used_later)
        ledger.borrow(owed)


def after_iteration(run: LoopExecution) -> None:
    """An iteration with a high peak, such as one that validates, meets the debt too."""
    if run.loop.history.iterations and _debt(run) and not run.loop.outer:
        _emit(run, run.loop.ledger.rate[1] if run.loop.ledger.rate else 1, 0, 1, is_used_later=False)


def _debt(run: LoopExecution) -> int:
    running = [each.loop for each in run.nest.runs]
    return sum(loop.ledger.debt if loop in running else loop.ledger.lasting_debt for loop in run.nest.loops)


def _capacity(position: int) -> int:
    return list(allocator.gpus.values())[position].capacity


def _emit(run: LoopExecution, rate: int, back: int, span: int | None, is_used_later: bool) -> None:
    """Project over `span` iterations, from `back` before this one. Only a higher peak replaces the loop's last."""
    owing = max(run.nest.loops, key=lambda loop: loop.ledger.debt) if not back and span else run.loop
    ledger, peaks = owing.ledger, run.loop.history.iterations[-1].peaks if run.loop.history.iterations else ()
    if not peaks:
        return
    position = ledger.rate[0] if ledger.rate else peaks.index(max(peaks))
    peak = peaks[position] + _debt(run)
    projected, capacity = peak + rate * (span or 0), _capacity(position)
    if (
        span
        and not is_used_later
        and not (
            projected > ledger.reported + _NEGLIGIBLE * capacity / 4
            and _debt(run) + rate * span > _NEGLIGIBLE * capacity
        )
    ):
        return
    if ledger.reported > peaks[position] + run.nest.room:  # it has already been shown to run out
        return
    if not ledger.reported:
        attribution.record(list(allocator.gpus)[position], phases.current())
    ledger.reported = projected
    now = phases.counts.real_steps if owing.trains else run.ran + run.skipped
    rest = run.in_all * max(run.steps_each, 1) if owing.trains else run.length - now
    length = (
        None
        if span is None
        else int(now - back + rest)
        if owing.trains and rest < math.inf
        else now + int(rest if rest < math.inf else 0)
    )
    event = Growth(
        owing.site,
        list(allocator.gpus.values())[position].index,
        "train" if owing.trains else phases.current(),
        ledger.rate[1] if ledger.rate and not back else rate,
        peak,
        now - back,
        length and max(length, now - back + (span or 0)),
        span and now - back + span,
        run.nest.recording.may_be_bounded,
        is_used_later,
    )
    emit(event)
