"""Predict, explain and fix out-of-memory failures and hangs in PyTorch training.

`check`, `compare`, `fit` and `explain` do what the commands do, and return the report. `share` and the shared
containers keep one copy of a dataset on each machine. Each name is loaded on first use, and none imports torch.
"""

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from .api import check, compare, explain, fit
    from .diagnose.model import Report
    from .errors import Interrupted, UserError
    from .probe.shared import ReadOnlyError, SharedDict, SharedList, share
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__() -> list:
        return __all__


_HOMES = {
    **dict.fromkeys(("check", "compare", "explain", "fit"), ".api"),
    "Report": ".diagnose.model",
    **dict.fromkeys(("Interrupted", "UserError"), ".errors"),
    **dict.fromkeys(("ReadOnlyError", "SharedDict", "SharedList", "share"), ".probe.shared"),
}
__all__ = [
    "Interrupted",
    "ReadOnlyError",
    "Report",
    "SharedDict",
    "SharedList",
    "UserError",
    "check",
    "compare",
    "explain",
    "fit",
    "share",
]
