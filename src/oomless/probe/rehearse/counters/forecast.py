"""Runs the known paths on the counters alone, up to the first iteration that the job itself must run."""

from __future__ import annotations

import functools
import math
import re
from typing import Any, Callable, Hashable, NamedTuple

from .. import budget
from . import strides
from .attributes import MISSING
from .paths import Machine, Path
from .slots import Slot, token_of
from .terms import OBJECT, constants, literal

MOST_SEGMENTS = 12_000_000  # in one forecast
_LEAST_HORIZON = 1_000_000  # for a loop with no known end
_NUMBER = re.compile(r"(?<![\w.])\d+")


class Landing(NamedTuple):
    """The job's state at the head of a later iteration."""

    iterations: int  # that lie before it
    counters: dict[Slot, Any]
    taken: dict[Path, int]  # how often each path is, on the way


class Forecast(NamedTuple):
    landing: Landing | None
    is_endless: bool = False  # nothing new came as far as it looked, and no counter leads to an end
    why: str = "no path is known"  # it ended


class Course(NamedTuple):
    """What a forecast needs to know of the loop."""

    loop: Hashable
    is_outer: bool
    has_end: bool
    is_cheap: bool  # an iteration takes little work
    accumulates: bool = False  # it is over micro-batches, and an optimizer step is never left out


def forecast(machine: Machine, course: Course, limit: float, exact: bool = False) -> Forecast:
    """Look ahead from the head of the loop, by at most `limit` iterations and no further than its end.

    It lands one iteration before something new, so that the job computes all that has no formula. An outer loop
    needs no such lead, nor do micro-batches. With `exact`, sizes are no reason to land sooner.
    """
    loop, is_outer, has_end, _, accumulates = course
    paths = [path for path in reversed(machine.paths.values()) if path.is_known and loop not in path.segment.left]
    paths = [path for path in paths if not (accumulates and (path.cost.steps or path.end != loop))]
    if not any(path.start == loop for path in paths):
        return Forecast(None)
    # What is only written and cannot be set, as an item of a tuple, is put right by the next iteration that runs.
    used = {slot for path in paths for slot in path.segment.followed}
    used |= {slot for path in paths for slot in path.segment.updates if not _is_in_tuple(slot)}
    counters = sorted((slot for slot in used if slot.is_counter), key=lambda slot: int(slot.name[1:]))
    now = [token_of(slot.get()) for slot in counters]
    program = _Program(course, paths, counters, now, exact)
    state = [slot.last if value is MISSING else value for slot, value in zip(counters, now)]  # as of the last pass
    horizon = MOST_SEGMENTS if has_end else _horizon(paths, counters, state)
    segments, ending, head, previous, here, extremes = _compiled(program.text)(state, program.bounds, limit, horizon)
    budget.done.terms += segments * sum(len(path.segment.guards) + len(counters) for path in paths) // len(paths)
    target = here if ending not in ("limit", "horizon") and ((is_outer and head) or accumulates) else previous
    why = f"{ending}, after {segments:,} paths, at the head of {program.heads[head]}"
    stops = [(target, why), *((each, f"an extreme of {term}") for each, term in zip(extremes, program.extreme_terms))]
    found, why = min(stops, key=lambda stop: stop[0][0] if stop[0] else math.inf)
    if target is None or found is None or not found[0]:
        return Forecast(None, why=why)
    landing = Landing(found[0], dict(zip(counters, found[1])), dict(zip(paths, found[2])))
    return Forecast(landing, is_endless=ending == "horizon" and not has_end, why=why)


def _is_in_tuple(slot: Slot) -> bool:
    return slot.is_counter and slot.parent is not None and isinstance(slot.parent.get(), tuple)


def _horizon(paths: list[Path], counters: list[Slot], state: list[Any]) -> int:
    """Twice the largest number that a test names, beyond which no threshold is taken to lie."""
    tests = " ".join(term for path in paths for term in path.segment.guards)
    named = [float(each) for each in _NUMBER.findall(tests)]
    names = set(re.findall(r"s\d+", tests))
    named += [abs(value) for slot, value in zip(counters, state) if slot.name in names and type(value) is int]
    return int(min(max([_LEAST_HORIZON, *(2 * each for each in named)]), MOST_SEGMENTS)) if tests else _LEAST_HORIZON


class _Program:
    """The text of a Python function that takes the paths, one after another."""

    def __init__(self, course: Course, paths: list[Path], counters: list[Slot], state: list[Any], exact: bool) -> None:
        self._counters, self._exact, self._is_cheap, loop = counters, exact, course.is_cheap, course.loop
        self._heads = {each: number for number, each in enumerate(dict.fromkeys([loop, *(p.start for p in paths)]))}
        self.heads = [*self._heads, "a loop with no known path"]
        self._has_end = course.has_end
        self._followed = set(counters)
        self.bounds: list[Any] = []
        self._bound_names: list[str] = []
        self.extreme_terms: list[str] = []
        self._extremes: list[str] = []
        names, counts = _row(slot.name for slot in counters), _row(f"n{number}" for number in range(len(paths)))
        self._counted = {
            path: number for path in paths if path.ends_for_no_reason(paths) for number in [self._heads[path.start]]
        }
        paths_in_order = sorted(enumerate(paths), key=lambda each: each[1] not in self._counted)
        steps = []
        for head, number in self._heads.items():
            steps.append(f"{'el' * bool(number)}if head == {number}:")
            if not number:
                steps += _indented(self._arrival(state, names, counts))
            for position, path in paths_in_order:
                steps += _indented(self._step(path, position)) if path.start == head else []
            steps.append("    break")
        self.text = "\n".join(
            [
                "def run(state, bounds, limit, horizon):",
                f"    {names} = state",
                f"    {_row(self._bound_names)} = bounds",
                f"    {counts} = {_row('0' for _ in paths)}",
                *(f"    {name} = None" for name in ("previous", "here", *self._extremes)),
                *(f"    k{number} = 0" for number in self._heads.values()),
                "    head, iteration, ending = 0, -1, 'new'",
                "    try:",
                "        for taken in range(horizon):",
                *_indented([*steps, "else:", "    break"], 3),
                "        else:",
                "            ending = 'horizon'",
                "    except Exception as error:",  # the job may raise there too, so it must run that iteration
                "        ending = repr(error)",
                f"    return taken, ending, head, previous, here, {_row(self._extremes)}",
            ]
        )

    def _arrival(self, state: list[Any], names: str, counts: str) -> list[str]:
        """The job can be put only into a state that agrees with the present one in all that cannot be set."""
        agrees = ["True"]
        for number, (slot, value) in enumerate(zip(self._counters, state)):
            if value is OBJECT:
                agrees.append(f"{slot.name} is OBJECT")
            elif value is not MISSING and not slot.is_settable():
                agrees.append(f"{slot.name} == state[{number}]")
            elif value is None:
                agrees.append(f"{slot.name} is not OBJECT")
        return [
            "iteration += 1",
            "previous = here",
            "if iteration > limit:",
            "    ending = 'limit'",
            "    break",
            f"if {' and '.join(agrees)}:",
            f"    here = (iteration, {names}, {counts})",
        ]

    def _step(self, path: Path, position: int) -> list[str]:
        segment = path.segment
        tests = [term if outcome else f"not {term}" for term, outcome in segment.guards.items()]
        updates = {
            slot.name: term for slot, term in segment.updates.items() if slot in self._followed and term != slot.name
        }
        if path in self._counted:
            tests.insert(0, f"k{self._counted[path]} >= {segment.left[path.start]}")
        for head, number in self._heads.items():
            if number in self._counted.values() and (head in segment.entered or head == path.start):
                updates[f"k{number}"] = "1" if head in segment.entered else f"k{number} + 1"
        body = [] if self._exact else self._size_checks(path)
        before, after = self._in_bulk(path, position, updates)
        body += [*before, *([f"{_row(updates)} = {_row(updates.values())}"] if updates else []), *after]
        body += [f"n{position} += 1", f"head = {self._heads.get(path.end, -1)}", "continue"]
        return [f"if {' and '.join(tests) or 'True'}:", *_indented(body)]

    def _in_bulk(self, path: Path, position: int, updates: dict[str, str]) -> tuple[list[str], list[str]]:
        """Lines that take the path again as often as is sure. The last two times are left, to set all other slots."""
        head, segment = self._heads[path.start], path.segment
        is_plain = path.end == path.start and path.start not in segment.left and not segment.entered
        if not (self._has_end and is_plain) or head in self._counted.values():
            return [], []
        limits = [
            f"({term} > {literal(float(path.extents[seen.site].stride_to))})" for term, seen in segment.sizes.items()
        ]
        increments = strides.increments_of(updates)
        repeats = increments and strides.repeats_of([*segment.guards, *limits], updates, increments)
        if not increments or not repeats:
            return [], []
        counts = {**increments, f"n{position}": 1, **({} if head else {"iteration": 1})}
        most = f"min({', '.join(repeats)}, {'1e18' if head else 'limit - iteration'}, 1e15)"
        added = [f"{name} += {step} * times" for name, step in counts.items()]
        return [f"times = int({most}) - 3"], ["if times > 0:", *_indented(added)]

    def _size_checks(self, path: Path) -> list[str]:
        lines = []
        for term, seen in path.segment.sizes.items():
            extent = path.extents[seen.site]
            high, stride_to, low = map(self._bound, (extent.high, extent.stride_to, extent.low))
            self._extremes += [] if extent.is_idle else [f"at_{high}", f"at_{low}"]
            self.extreme_terms += [] if extent.is_idle else [term, term]
            lines += [
                f"size = {term}",
                f"if size > {high}:",
                f"    if size > {stride_to}:",
                "        ending = 'size'",
                "        break",
                f"    {high}, at_{high} = size, here",
                f"elif size < {low}:",
                f"    {low}, at_{low} = size, here",
            ]
        if path.visits_each_step(self._is_cheap):
            lines += [f"if {_row(path.stepwise_terms())} not in {self._bound(path.combinations)}:", "    break"]
        return lines

    def _bound(self, value: Any) -> str:
        self.bounds.append(value)
        self._bound_names.append(f"b{len(self.bounds)}")
        return self._bound_names[-1]


def _row(items: Any) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _indented(lines: list[str], levels: int = 1) -> list[str]:
    return ["    " * levels + line for line in lines]


@functools.lru_cache(maxsize=32)
def _compiled(text: str) -> Callable[..., Any]:
    made: dict[str, Any] = {}
    exec(compile(text, "<forecast>", "exec"), constants, made)
    return made["run"]
