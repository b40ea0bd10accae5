"""What a GPU's memory is made of, and who keeps it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .base import Event, Frame


@dataclass
class TensorHolder:
    """GPU memory that a variable keeps alive, beyond the model, its optimizer and the forward pass under way."""

    name: str
    bytes: int
    graph_bytes: int  # the part of it that a graph saved for backward
    items: int = 1  # above 1, `name` is a container
    example: str | None = None  # one of its items, such as `self.history[12]`
    made_at: Frame | None = None
    called_at: Frame | None = None  # the line that ran the model, where that is not `made_at`
    checkpoint: Frame | None = None  # the line that loaded it, if it came from a file
    stored_at: Frame | None = None  # the line that adds to it
    inside: str | None = None  # the library's function whose variable it is; None if the user's code has it
    category: str | None = None


@dataclass
class Share:
    """Bytes by the line that allocated them, or by module."""

    bytes: int
    category: str
    site: Frame | None = None
    module: str | None = None


@dataclass
class Slice:
    """Bytes by category, module and line at once. A census's slices add up to the whole."""

    bytes: int
    category: str
    module: str | None = None
    place: int | None = None  # in the census's `places`


@dataclass
class JobOption:
    """A setting of a library, or a flag of the script, that bears on memory."""

    role: str  # such as "batch"; the remedy of that name changes it
    name: str  # a flag's starts with dashes
    value: Any
    site: Frame | None = None  # the user's line that sets it
    is_given: bool = False  # on the command line


@dataclass
class Census(Event):
    card: int
    phase: str
    oom: int  # the number of the error, or 0 for a census at a high point
    allocated_bytes: int
    categories: dict[str, int]
    lines: list[Share] = field(default_factory=list)  # each list largest first
    modules: list[Share] = field(default_factory=list)
    kept: list[TensorHolder] = field(default_factory=list)
    graph_bytes: int = 0  # saved for backward by the forward pass under way
    model_call: Frame | None = None  # the user's line that started it
    uses_gradients: bool = False  # validation calls backward or grad on it
    batch_norm: bool = False
    largest_idle_bytes: int = 0
    slices: list[Slice] = field(default_factory=list)
    places: list[Frame] = field(default_factory=list)
    module: str | None = None  # the innermost that is running
    traits: dict[str, bool] = field(default_factory=dict)  # by their names in diagnose/advice
    options: list[JobOption] = field(default_factory=list)
    garbage_of: dict[str, int] = field(default_factory=dict)  # the uncollected objects of the user's classes, counted


@dataclass
class StepProfile(Event):
    """The allocated bytes through one early step, after each of a selection of its allocations and frees."""

    card: int
    step: int
    stages: list[str]  # "forward", "backward" or "optimizer"
    allocated_bytes: list[int]


@dataclass
class LevelRose(Event):
    """Before an error, the memory left at the end of each step or validation batch had been rising."""

    oom: int
    phase: str
    bytes_per_iteration: int
    iterations: int


@dataclass
class SampleStoodOut(Event):
    """In a real run, a sample made its batch the largest so far. It is written by the process that loaded it."""

    index: int
    shape: list[int]


@dataclass
class LargeSample(Event):
    """The largest sample of an unusually large batch that ran out."""

    oom: int
    typical_batch_bytes: int
    index: int | None
    shape: list[int]


@dataclass
class FractionSet(Event):
    fraction: float
    site: Frame | None


@dataclass
class SnapshotWritten(Event):
    path: str
