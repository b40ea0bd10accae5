"""Writes why each loop went on or was cut where it was, and on request the policy's inputs."""

from __future__ import annotations

import math
import os
import re

from ... import channel
from .. import budget
from ..counters.forecast import Landing
from ..counters.paths import Path
from ..counters.slots import Slot
from .codec import decision_to_json, inputs_to_json
from .model import LoopExecution
from .policy import Budget, Continue, Decision, JumpTo, LoopState

_MOST_LINES = 5000  # from one process

_log = channel.ChannelFile(os.path.join(channel.folder, "debug.log"), os.O_APPEND)
_decisions = channel.ChannelFile(os.path.join(channel.folder, "decisions.tsv"), os.O_APPEND)
_paths = channel.ChannelFile(os.path.join(channel.folder, "paths.log"), os.O_APPEND)
_slot_names: dict[str, str] = {}
_lines = 0


def note_proposal(state: LoopState, given: Budget, decision: Decision) -> None:
    if budget.settings.record_decisions:
        _decisions.write(f"{inputs_to_json(state, given)}\t{decision_to_json(decision)}\n".encode())


def note_path(path: Path, outdated_by: set[Slot]) -> None:
    """Describe a path that has yet to be known."""
    if not budget.settings.record_decisions or (path.is_known and path.visits > path.visits_wanted and not outdated_by):
        return
    segment = path.segment
    _slot_names.update({slot.name: str(slot) for slot in (*segment.followed, *segment.updates)})
    lines = [f"path from {path.start} to {path.end}, visit {path.visits}{', stale' * path.is_stale}"]
    lines += [f"  {'if' if outcome else 'unless'} {term}" for term, outcome in segment.guards.items()]
    lines += [f"  {slot} = {term}" for slot, term in segment.updates.items() if slot.is_counter]
    lines += [f"  size {term}" for term in segment.sizes]
    lines += [f"  {'moves' if slot.has_formula else 'has no formula'}: {slot}" for slot in segment.learned]
    lines += [f"  outdates paths: {slot}" for slot in outdated_by]
    _write_about_paths("\n".join(lines))


def note_forecast(run: LoopExecution, landing: Landing | None, why: str) -> None:
    if budget.settings.record_decisions:
        _write_about_paths(f"forecast for {run.loop}: {landing.iterations if landing else 0:,} ahead; {why}")


def _write_about_paths(text: str) -> None:
    _paths.write((re.sub(r"\bs\d+", lambda found: _slot_names.get(found[0], found[0]), text) + "\n").encode())


def note_decision(run: LoopExecution, decision: Decision | None, is_own: bool) -> None:
    """A reason to go on is written only when it changes. None is a cut for which other ranks are not ready."""
    if decision is None:
        return
    before, run.reason = run.reason, decision.reason if run.ran > 1 else None
    if isinstance(decision, Continue):
        if decision.reason is not before and run.ran > 1:
            note(run, f"goes on: {decision.reason.value}")
        return
    action = f"jumps {decision.iterations:,} ahead" if isinstance(decision, JumpTo) else "stops"
    remarks = [*([] if is_own else ["another rank decided"]), *([] if decision.settled else ["unsettled_loop"])]
    note(run, f"{action}: {decision.reason.value}" + (f" ({'; '.join(remarks)})" if remarks else ""))


def note(run: LoopExecution, text: str) -> None:
    global _lines
    _lines += 1
    if _lines <= _MOST_LINES:
        loop, length = run.loop, "" if math.isinf(run.length) else f" of {run.length:,.0f}"
        place = f"{os.path.basename(loop.file)}:{loop.line} pass {loop.passes}"
        start = f"{budget.elapsed():6.1f} s  work {budget.work():5.1f}  pid {os.getpid()}  {place}"
        _log.write(os.fsencode(f"{start}, after {run.ran + run.skipped:,}{length}, {text}\n"))
