"""A group of private interfaces, and the self-test that decides whether the probe may use them."""

from __future__ import annotations

from typing import Callable

from ..channel import emit
from ..events.process import FeatureOff


class Feature:
    def __init__(self, name: str, self_test: Callable[[], object]) -> None:
        """`self_test` returns something true, and leaves no trace: no random draw, CUDA context or thread."""
        self.name, self._self_test = name, self_test
        self._works: bool | None = None

    def works(self) -> bool:
        """Run the self-test, once. A failure is recorded, and becomes a gap in the report."""
        if self._works is None:
            try:
                self._works, reason = bool(self._self_test()), "its self-test gave a wrong result"
            except Exception as error:
                self._works, reason = False, f"{type(error).__name__}: {error}"
            if not self._works:
                emit(FeatureOff(self.name, reason))
        return self._works


def have(owner: object, *names: str) -> bool:
    """Return True, or raise AttributeError for the first name that `owner` lacks. For what cannot be tried out."""
    for name in names:
        getattr(owner, name)
    return True
