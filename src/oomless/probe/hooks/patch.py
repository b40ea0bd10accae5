"""Replaces a function of torch, the standard library or another library, once."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

from ..guard import report_fault
from ..imports import when_imported
from .wrappers import hide_from_warnings, wrapper_of

Interceptor = Callable[..., Any]


class Target:
    """A function that the probe stands in front of. It is replaced once, however many parts intercept it."""

    def __init__(self, path: str, optional: bool = False) -> None:
        """`path` is "module:attribute" or "module:Class.method". An optional one is not in every release."""
        self.path, self._optional = path, optional
        self._interceptors: list[Interceptor] = []
        self.call: Callable[..., Any] | None = None  # the original, inside all interceptors

    def intercept(self, interceptor: Interceptor) -> None:
        """Call `interceptor(proceed, *args, **kwargs)` in its place, around any earlier interceptors.

        It gets required arguments by position and optional ones by name, however the caller gave them.
        The target's module is not imported for this: the patch waits until the job imports it.
        """
        hide_from_warnings(interceptor)
        self._interceptors.append(interceptor)
        if self.call is not None:
            self.call = functools.partial(interceptor, self.call)
        elif len(self._interceptors) == 1:
            self._find()

    def _find(self) -> None:
        module_name, _, attribute = self.path.partition(":")
        *owners, name = attribute.split(".")

        def patch(module: Any) -> None:
            try:
                self._patch(functools.reduce(getattr, owners, module), name)
            except AttributeError:
                if not self._optional:
                    report_fault(f"hooks.{self.path}")

        when_imported(module_name, patch)

    def _patch(self, owner: Any, name: str) -> None:
        original = call = getattr(owner, name)
        for interceptor in self._interceptors:
            call = functools.partial(interceptor, call)
        self.call = call
        patched = wrapper_of(original, self)
        is_static = isinstance(getattr(owner, "__dict__", {}).get(name), staticmethod)
        setattr(owner, name, staticmethod(patched) if is_static else patched)
        # pickle finds a function by its module and name, and insists that it is the same object.
        home = sys.modules.get(getattr(original, "__module__", None) or "")
        if not isinstance(owner, type) and getattr(home, name, None) is original:
            setattr(home, name, patched)


class Method(Target):
    """A method of a class that is known only at run time, such as the job's own optimizer."""

    def __init__(self, kind: type, name: str) -> None:
        super().__init__(f"{kind.__module__}:{kind.__qualname__}.{name}")
        self._kind, self._name = kind, name

    def _find(self) -> None:
        self._patch(self._kind, self._name)


class Overrides:
    """A method that subclasses may define anew. Each definition is replaced once an instance has shown it."""

    def __init__(self, name: str, base: type) -> None:
        """What `base` itself defines is left alone."""
        self._name, self._base = name, base
        self._interceptors: list[Interceptor] = []
        self._methods: dict[type, Method] = {}

    def intercept(self, interceptor: Interceptor) -> None:
        self._interceptors.append(interceptor)
        for method in self._methods.values():
            method.intercept(interceptor)

    def is_overridden(self, kind: type) -> bool:
        return getattr(kind, self._name) is not getattr(self._base, self._name)

    def cover(self, kind: type) -> None:
        """Stand in front of the definition that instances of `kind` use."""
        owner = next(each for each in kind.__mro__ if self._name in vars(each))
        owner = owner if issubclass(owner, self._base) else kind  # a mixin may serve other classes too
        if owner is not self._base and owner not in self._methods:
            self._methods[owner] = method = Method(owner, self._name)
            for interceptor in self._interceptors:
                method.intercept(interceptor)


@functools.lru_cache(maxsize=None)
def target_at(path: str) -> Target:
    """The one target for a library's function, which not every release need have."""
    return Target(path, optional=True)
