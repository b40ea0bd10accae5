"""One running frame, as the recorder follows it."""

from __future__ import annotations

import ast
import inspect
import itertools
from types import CodeType, FrameType
from typing import Any, Callable, Generator, NamedTuple, TypeVar

from ...compat import variables
from ...inspect import sites
from . import libraries
from .attributes import MISSING
from .outline import Outline
from .recording import Recording
from .slots import Field, Slot
from .terms import CERTAIN, Doubts, Value


class Call(NamedTuple):
    """A call that the real statement is about to make. The evaluation goes on when that has returned."""

    code: CodeType
    arguments: dict[str, Value]
    function: Any = None


class Store(NamedTuple):
    """An assignment that the real statement has yet to make."""

    owner: Slot
    field: Field
    holder: Any
    value: Value
    site: ast.AST
    before: Value | None = None  # of a counter to which an unknown amount is added


class Abandoned(Exception):
    """The real statement ended without making the call that its evaluation waited for."""


Result = TypeVar("Result")
Evaluation = Generator[Call, Value, Result]
Handler = Callable[["Scope", Any], Any]
_handlers: dict[type, Handler] = {}


def evaluates(*kinds: type) -> Callable[[Handler], Handler]:
    """Register a generator that evaluates these kinds of node."""

    def register(handler: Handler) -> Handler:
        _handlers.update(dict.fromkeys(kinds, handler))
        return handler

    return register


class Scope:
    def __init__(self, recording: Recording, frame: FrameType, outline: Outline, is_new: bool) -> None:
        code = self.code = frame.f_code
        self.recording, self.outline = recording, outline
        self.frame: Callable[[], FrameType | None] = lambda: frame
        self.globals = frame.f_globals
        self.is_user = sites.is_user(code.co_filename)
        self.is_quiet = not self.is_user and libraries.is_progress_bar(code)
        self.is_in_model = libraries.is_model(code)  # set for its callees too, as each begins
        self.caller: Scope | None = None
        self.function: Any = None
        self.line = frame.f_lineno
        self.node: ast.AST | None = None  # the statement that is running
        self.iterators: dict[int, Any] = {}  # by the line of each `for` loop
        self.iterable: Value | None = None  # of the `for` loop that is being entered
        self.evaluation: Evaluation[Any] | None = None
        self.awaited: Call | None = None
        self.stores: list[Store] = []
        self.on_next_line: Callable[[int], None] | None = None
        self.handed_over: list[Value] = []  # the counters that the statement gave to code that is not followed
        self.results: list[Value] = []  # of the calls that the evaluation did not wait for
        self.result: Value | None = None  # its own
        self.control: Doubts = CERTAIN  # about the early returns that it has passed
        self.is_muted = False
        self.draws = 0  # in the statement
        self._variables: dict[str, Any] | None = None
        scopes = recording.scopes
        self.key = key = next(each for n in itertools.count() for each in [(id(code), n)] if each not in scopes)
        scopes[key] = self
        self.slot = recording.root(key, lambda: scopes.get(key))
        self.slot.label, self.slot.lasts = code.co_name, not is_new
        self.slot.parameters = code.co_varnames[: code.co_argcount]
        recording.written.pop(self.slot, None)

    def end(self) -> None:
        self.recording.scopes.pop(self.key, None)
        self.recording.written.pop(self.slot, None)
        self.slot.lasts, self.frame = False, lambda: None
        self.iterators.clear()
        self.caller = self.function = self.iterable = self.result = None
        self.evaluation = self.awaited = self.on_next_line = None
        self.stores, self.results = [], []

    def evaluate(self, node: ast.AST) -> Evaluation[Any]:
        return _handlers.get(type(node), _handlers[ast.AST])(self, node)

    def variable(self, name: str) -> Any:
        frame = self.frame()
        return MISSING if frame is None else variables.local_variables(frame).get(name, MISSING)

    def variable_now(self, name: str) -> Any:
        """As `variable`, from a copy that serves until `release`, since the job cannot run before that."""
        if self._variables is None:
            frame = self.frame()
            self._variables = {} if frame is None else variables.local_variables(frame)
        return self._variables.get(name, MISSING)

    def release(self) -> None:
        self._variables = None

    def set_variable(self, name: str, value: Any) -> None:
        frame = self.frame()
        assert frame is not None
        variables.set_variable(frame, name, value)

    def place_of(self, name: str) -> tuple[Slot, Field, Any]:
        """Where a name is kept: the owner, the field, and the object that holds it."""
        code = self.code
        if code.co_flags & inspect.CO_OPTIMIZED and (name in code.co_varnames or name in code.co_cellvars):
            return self.slot, ("local", name), self
        if name in code.co_freevars:
            return self._place_of_cell(name)
        return globals_slot(self.recording, self.globals), ("item", name), self.globals

    def _place_of_cell(self, name: str) -> tuple[Slot, Field, Any]:
        for other in self.recording.scopes.values():
            is_definer = name in other.code.co_cellvars and other.code.co_filename == self.code.co_filename
            if is_definer and other.variable(name) is self.variable_now(name):
                return other.slot, ("local", name), other
        if self.function is None:
            return self.slot, ("local", name), self
        owner = self.recording.lasting(self.function).owner or Slot()
        return owner, ("cell", self.code.co_freevars.index(name)), self.function


def globals_slot(recording: Recording, namespace: dict[str, Any]) -> Slot:
    return recording.root(id(namespace), lambda: namespace)
