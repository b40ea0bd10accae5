"""A value as the recorder knows it: what it is now, and the formula that gives it from the counters."""

from __future__ import annotations

import datetime
import enum
import functools
import itertools
import math
import numbers
from typing import TYPE_CHECKING, Any, Callable, FrozenSet, NamedTuple

import torch

if TYPE_CHECKING:
    from .slots import Slot

SMALL = 64  # items, up to which a container is copied into a formula
_SCALARS = (numbers.Number, str, enum.Enum, datetime.datetime, datetime.timedelta, torch.dtype, torch.device)


class Marker:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


UNKNOWN: Any = Marker("UNKNOWN")  # the result of code that was not followed
OBJECT = Marker("OBJECT")  # stands for anything but a scalar in a forecast


class Doubt:
    """A reason why a value may differ in an iteration that is left out, in a way that no formula says."""

    is_open = True
    spoils_formula = True


VALUES, CLOCK, CHANCE = Doubt(), Doubt(), Doubt()
Doubts = FrozenSet[Doubt]
CERTAIN: Doubts = frozenset()
OF_VALUES: Doubts = frozenset([VALUES])


class Timed(NamedTuple):
    """A value that comes from the clock."""

    after: Callable[[float], Any]  # what it would be so many seconds later
    is_absolute: bool  # a time of day, and not a duration
    timestamps: tuple[Slot, ...] = ()  # the stored times that it was measured from


class TensorOutline:
    """Stands for one of the job's tensors, which the recorder must not keep alive."""

    __slots__ = ("identity", "shape")

    def __init__(self, tensor: Any) -> None:
        self.identity = id(tensor)
        self.shape: Any = UNKNOWN if tensor.is_nested else tensor.shape


class Value:
    __slots__ = ("doubts", "owner", "real", "term", "timed")

    def __init__(
        self,
        real: Any = UNKNOWN,
        term: str | None = None,
        doubts: Doubts = CERTAIN,
        owner: Slot | None = None,
        timed: Timed | None = None,
    ) -> None:
        self.real = real
        self.term = term  # Python text over the slots at the last loop head; None for a constant
        self.doubts = doubts
        self.owner = owner  # under which an object's fields are kept, or the slot that a scalar was read from
        self.timed = timed

    def with_real(self, real: Any) -> Value:
        return Value(real, self.term, self.doubts, self.owner, self.timed)

    def doubted(self, doubts: Doubts) -> Value:
        return Value(self.real, self.term, self.doubts | doubts, self.owner, self.timed) if doubts else self

    @property
    def moves(self) -> bool:
        """Whether it is data that follows a counter. An object's formula only says whether it is there."""
        term = self.term
        return term is not None and (is_scalar(self.real) or (not term[1:].isdigit() and is_plain(self.real)))

    @property
    def is_spoilt(self) -> bool:
        """Whether no formula may be built on it. A count that was read from data is taken to stay as it is."""
        spoiling = [doubt for doubt in self.doubts if doubt.spoils_formula] if self.term is None else []
        return bool(spoiling) and not (spoiling == [VALUES] and type(self.real) is int)


@functools.lru_cache(maxsize=None)
def _is_scalar_type(kind: type) -> bool:
    return kind is type(None) or issubclass(kind, _SCALARS) or (kind.__module__ == "numpy" and "bool" in kind.__name__)


def is_scalar(real: Any) -> bool:
    """Whether it is immutable and small, so that a slot can be given it."""
    kind: Any = type(real)
    return _is_scalar_type(kind) or (kind in (tuple, torch.Size) and len(real) <= 8 and all(map(is_scalar, real)))


def is_number(real: Any) -> bool:
    return _is_scalar_type(type(real)) and isinstance(real, numbers.Real) and not isinstance(real, (bool, enum.Enum))  # type: ignore[arg-type]


def is_array(real: Any) -> bool:
    return type(real).__name__ == "ndarray" and real.dtype.kind in "biuf"


def is_plain(real: Any, depth: int = 3) -> bool:
    """Whether it is data on which Python's operators run none of the job's code. A large one is judged by its start."""
    kind: Any = type(real)
    if _is_scalar_type(kind) or kind in (range, slice, torch.Size) or is_array(real):
        return True
    if not depth or not (kind in (tuple, list, set, frozenset, dict) or kind.__module__ == "collections"):
        return False
    if isinstance(real, dict):
        real = itertools.chain.from_iterable(real.items())
    return hasattr(real, "__iter__") and all(is_plain(item, depth - 1) for item in itertools.islice(real, SMALL))


def is_tensor(real: Any) -> bool:
    return issubclass(type(real), torch.Tensor)


def outlined(real: Any) -> Any:
    return TensorOutline(real) if issubclass(type(real), torch.Tensor) else real


def are_same(first: Any, second: Any) -> bool:
    """Whether two scalars are equal. NaN is."""
    return first is second or (type(first) is type(second) and bool(first == second or first != first))


constants: dict[str, Any] = {"OBJECT": OBJECT}  # what formulas name besides slots
_names: dict[Any, str] = {}


def literal(real: Any) -> str:
    """Python text for a constant."""
    if real is None or real is OBJECT or type(real) is bool:
        return repr(real)
    if type(real) is int or (type(real) is float and math.isfinite(real)):
        return repr(real) if real >= 0 else f"({real!r})"
    by_value = is_plain(real) and (not hasattr(real, "__len__") or len(real) <= SMALL)
    key = (type(real), repr(real)) if by_value else id(real)
    if key not in _names:
        _names[key] = f"c{len(_names)}"
        constants[_names[key]] = real.copy() if by_value and hasattr(real, "copy") else real
    return _names[key]
