"""Keeps track of the branches and sizes that hang on something with no formula, and so may differ where the job is
left out."""

from __future__ import annotations

import ast
from typing import Any, Hashable, Sequence

from ...channel import emit
from ...compat.variables import local_variables
from ...events.base import Frame
from ...events.loops import OpenBranches
from ...inspect import sites
from . import libraries
from .effects import Effects, effects_of
from .scope import Scope
from .terms import CERTAIN, CHANCE, CLOCK, UNKNOWN, VALUES, Doubt, Doubts, Timed, Value
from .unreadable import CountInTensor, Unreadable


class Branch(Doubt):
    """A test, as one caller reaches it. While an arm is untaken, it is a doubt about whatever that arm would set."""

    spoils_formula = False

    def __init__(self, file: str, node: Any) -> None:
        self.file, self.line, self.last_line = file, node.lineno, node.end_lineno
        self.taken: set[bool] = set()
        self.doubts: Doubts = CERTAIN
        self.untaken: Effects | None = None
        self.timed: Timed | None = None  # its latest test, if that was on the clock
        self.is_sizing = False  # what it decides has reached a size
        self.leaps = 0  # of the clock, for its sake

    @property
    def is_open(self) -> bool:  # type: ignore[override]
        return len(self.taken) < 2 and any(_is_open(doubt, {self}) for doubt in self.doubts)

    @property
    def may_allocate(self) -> bool:
        return self.is_sizing or (self.untaken is not None and self.untaken.allocates)


def _is_open(doubt: Doubt, asked: set[Doubt]) -> bool:
    if not isinstance(doubt, Branch):
        return doubt.is_open
    asked = {*asked, doubt}
    return len(doubt.taken) < 2 and any(_is_open(each, asked) for each in doubt.doubts - asked)


class _Doubted:
    def __init__(self) -> None:
        self.branches: dict[Hashable, Branch] = {}
        self.by_name: dict[Hashable, Doubts] = {}  # the branches whose untaken arm sets a variable or an attribute
        self.names_set = 0  # rises whenever that changes
        self.sizes: dict[tuple[str, int], Doubts] = {}
        self.unreached: list[Frame] = []  # what follows a loop that could not be ended
        self.reported: tuple[list[Frame], list[Frame]] = ([], [])


doubted = _Doubted()


def setting(scope: Scope, name: str) -> Doubts:
    """The untaken branches that would set this. An attribute's name has a dot before it."""
    by_name = doubted.by_name
    return by_name.get(name if name[0] == "." else (scope.code.co_filename, name), CERTAIN) if by_name else CERTAIN


def meet(scope: Scope, node: Any, test: Value, outcome: Any, arms: Sequence[Sequence[ast.AST]]) -> Doubts:
    """Note the outcome of a test, which is UNKNOWN where it could not be seen. Return the branch if it is in doubt."""
    key = (node, scope.caller and scope.caller.node)
    branch = doubted.branches.get(key) or doubted.branches.setdefault(key, Branch(scope.code.co_filename, node))
    if outcome is not UNKNOWN:
        branch.taken.add(outcome)
    doubts = test.doubts - {branch}
    if doubts and not scope.is_user and _is_vouched_for(scope):
        doubts = doubts & {CLOCK}
    if not doubts or len(branch.taken) == 2 or scope.is_quiet:
        return CERTAIN
    branch.doubts, branch.timed = branch.doubts | doubts, test.timed
    frame = scope.frame()
    if branch.untaken is None and frame is not None:
        untaken = [each for side in (False, True) if side not in branch.taken for each in arms[side]]
        branch.untaken = effects_of(untaken, local_variables(frame), scope.globals)
        for name in branch.untaken.assigns:
            place = name if name[0] == "." else (scope.code.co_filename, name)
            doubted.by_name[place] = doubted.by_name.get(place, CERTAIN) | {branch}
            doubted.names_set += 1
    scope.recording.dependences += branch.may_allocate or bool(branch.untaken and branch.untaken.assigns)
    if branch.may_allocate:
        _make_matter(doubts)
    return frozenset([branch])


def _is_vouched_for(scope: Scope) -> bool:
    return libraries.package_of(scope.code.co_filename) in (*libraries.trainers, "torch")


def meet_size(scope: Scope, node: Any, doubts: Doubts) -> None:
    """Note the doubts about a number that may be a size. Those from data are the business of other parts."""
    for doubt in doubts:
        if isinstance(doubt, Branch):
            doubt.is_sizing = True
    own = frozenset(doubt for doubt in doubts if doubt is CLOCK or isinstance(doubt, Unreadable))
    own = CERTAIN if VALUES in doubts else own
    own |= {doubt.unreadable for doubt in doubts if isinstance(doubt, CountInTensor)}
    if own and scope.is_user:
        place = (scope.code.co_filename, node.lineno)
        doubted.sizes[place] = doubted.sizes.get(place, CERTAIN) | own
        _make_matter(own)


def _make_matter(doubts: Doubts) -> None:
    for doubt in doubts:
        if isinstance(doubt, Unreadable):
            doubt.matters = True


def open_branches() -> list[Branch]:
    return [branch for branch in doubted.branches.values() if branch.doubts and branch.is_open]


def may_turn_by_chance() -> bool:
    return any(CHANCE in branch.doubts and branch.may_allocate for branch in open_branches())


def report() -> None:
    places = dict.fromkeys((branch.file, branch.line) for branch in open_branches() if branch.may_allocate)
    sizes = [place for place, doubts in doubted.sizes.items() if any(doubt.is_open for doubt in doubts)]
    found = [sites.locate(*place) for place in places] + doubted.unreached, [sites.locate(*each) for each in sizes]
    if found != doubted.reported:
        doubted.reported = found
        emit(OpenBranches(*found))
