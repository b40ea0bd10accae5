"""Read-only containers that all processes of a machine share. Only the standard library is used."""

from .containers import SharedDict, SharedList
from .reader import ReadOnlyError
from .replace import share

__all__ = ["ReadOnlyError", "SharedDict", "SharedList", "share"]
