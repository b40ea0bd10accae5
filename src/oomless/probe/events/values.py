"""Where the synthetic values could have changed what the job did."""

from __future__ import annotations

from dataclasses import dataclass, field

from .base import Event, Frame


@dataclass
class ShapeInvented(Event):
    """The size of a result depended on synthetic values. Written for the first and the largest at each place."""

    operator: str
    shape: list[int]
    site: Frame | None  # in the user's code
    inner: Frame | None = None  # the operator's caller, which may be in a library


@dataclass
class SizeDecided(Event):
    """Real data may give another size at this place. A later event for a place replaces this one."""

    site: Frame  # in the user's code, if any is on the stack
    place: int  # its number in this process
    spread: float | None  # the largest that it could be, over the smallest that it was; None if that is unknown
    has_bound: bool = True
    chosen: bool = False  # by `argmax` or the like, and by nothing else
    routed: bool = False  # in one step the place took several parts of such a choice, whose sum is fixed


@dataclass
class GenerationProlonged(Event):
    """Synthetic values were kept from ending a loop before its configured length."""

    site: Frame


@dataclass
class InventedRead(Event):
    """Synthetic values reached Python. Written once for each place."""

    inner: Frame
    site: Frame | None
    caught_at: Frame | None = None  # the user's `except` around it


@dataclass
class InventedLines(Event):
    """The lines of one of the user's files that those values flow to. A later event for a file replaces this one."""

    file: str
    asserts: list[int]
    uses: list[int]
    names: list[str] = field(default_factory=list)  # variables set in branches that they decide
    saves: bool = False  # such a branch saves a file


@dataclass
class InventedExit(Event):
    """A loop or the process was left because of them."""

    kind: str  # "break", "return", "while", "exit", "raise", or the name of a library's callback
    site: Frame | None
    condition: Frame | None = None


@dataclass
class NotComputed(Event):
    """With `--values all`: the host could not compute an operator, so its results were synthetic."""

    operator: str
    reason: str
    site: Frame | None = None
