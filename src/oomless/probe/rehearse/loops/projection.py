"""Reports the peaks that a loop would have with the GPU memory that it has not been given."""

from __future__ import annotations

import dataclasses
import math

from ...channel import emit
from ...events.loops import Growth
from ...observe import allocator, phases
from ...observe.gpu import attribution
from ..keep_running import LIKELY_ITERATIONS
from .model import Loop, LoopExecution

_NEGLIGIBLE = 0.002  # of the GPU


def matters(run: LoopExecution) -> bool:
    """Whether the loop's growth is worth running for. What a validation collects is, however small."""
    if run.loop.ledger.rate is None:
        return False
    position, rate = run.loop.ledger.rate
    length = LIKELY_ITERATIONS if math.isinf(run.in_all) else run.in_all
    is_collecting = not run.loop.trains and run.loop.passes == 1
    return is_collecting or rate * length > _NEGLIGIBLE * _capacity(position)


def after_cut(run: LoopExecution, iterations: float, steps: int, is_used_later: bool = False) -> None:
    """Account for the iterations that have just been left out, which are infinite where the loop's end is unknown."""
    loop, ledger = run.loop, run.loop.ledger
    if math.isinf(iterations):
        if ledger.rate and matters(run):
            emit(dataclasses.replace(_growth(run, loop, ledger.rate[1], 0), length=None))
        return
    owed = max(ledger.owed_for(iterations, run.left_out, loop.outer), run.nest.dicts.owed_for(run.left_out))
    run.nest.recording.may_be_bounded |= bool(ledger.from_data and not ledger.rate)  # the keys may come again
    if owed > 0:
        span = max(steps if loop.trains else int(iterations), 1)
        growth = _growth(run, loop, -(-owed // span), span)
        ledger.borrow(owed)
        _report(run, loop, dataclasses.replace(growth, is_used_later=is_used_later))


def after_iteration(run: LoopExecution) -> None:
    """An iteration with a high peak, such as one that validates, meets the debt too."""
    if _debt(run) and not run.loop.outer:
        owing = max(run.nest.loops, key=lambda loop: loop.ledger.debt)
        _report(run, owing, _growth(run, owing, max(owing.ledger.reported_rate, 1), 0))


def _debt(run: LoopExecution) -> int:
    running = [each.loop for each in run.nest.runs]
    return sum(loop.ledger.debt if loop in running else loop.ledger.lasting_debt for loop in run.nest.loops)


def _capacity(position: int) -> int:
    return list(allocator.gpus.values())[position].capacity


def _growth(run: LoopExecution, owing: Loop, rate: int, span: int) -> Growth:
    """A projection over the last `span` steps of training, or iterations of another loop."""
    peaks = run.last_peaks
    position = owing.ledger.rate[0] if owing.ledger.rate else peaks.index(max(peaks))
    now = phases.counts.real_steps if owing.trains else run.ran + run.skipped
    length = run.nest.planned_steps if owing.trains else run.length
    return Growth(
        owing.site,
        list(allocator.gpus.values())[position].index,
        "train" if owing.trains else phases.current(),
        rate,
        peaks[position] + _debt(run),
        now - span,
        int(max(length if length < math.inf else 0, now + 1)),
        until=now + (not span),
        debt_bytes=_debt(run) + rate * span,
        may_be_bounded=run.nest.recording.may_be_bounded,
    )


def _report(run: LoopExecution, owing: Loop, growth: Growth) -> None:
    """Only a higher peak replaces a loop's last, and none once that has been shown not to fit."""
    ledger, device = owing.ledger, next(at for at, gpu in allocator.gpus.items() if gpu.index == growth.card)
    least = _NEGLIGIBLE * allocator.gpus[device].capacity
    projected = max(run.last_peaks) + growth.debt_bytes
    is_notable = growth.debt_bytes > least and projected > ledger.reported + least / 4
    if ledger.has_run_out or not (is_notable or growth.is_used_later):
        return
    if not ledger.reported:
        attribution.record(device, phases.current())
    ledger.reported, ledger.reported_rate = projected, growth.bytes_per_iteration
    ledger.has_run_out = growth.debt_bytes > run.nest.room + least
    emit(growth)
