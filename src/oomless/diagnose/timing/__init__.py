"""How long the real job would take. docs/internals/time.md has the method."""

from .estimate import estimate_time, is_of_timing

__all__ = ["estimate_time", "is_of_timing"]
