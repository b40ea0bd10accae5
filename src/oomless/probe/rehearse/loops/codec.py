"""The policy's inputs and decisions as plain data, for replay."""

from __future__ import annotations

import dataclasses
import json
from enum import Enum
from typing import Any

from ..keep_running import Need
from .policy import Budget, Continue, Decision, JumpTo, LoopState, Memory, Outlook, Reason, Stop

_DECISIONS = {kind.__name__: kind for kind in (Continue, JumpTo, Stop)}
_READERS: dict[str, Any] = {
    "reason": Reason.__getitem__,
    "need": Need,
    "memory": lambda fields: Memory(**fields),
    "outlook": lambda fields: Outlook(**fields),
}


def decision_to_json(decision: Decision) -> str:
    return _dumps([type(decision).__name__, decision])


def decision_from_json(text: str) -> Decision:
    kind, fields = json.loads(text)
    return _build(_DECISIONS[kind], fields)


def inputs_to_json(state: LoopState, budget: Budget) -> str:
    return _dumps([state, budget])


def inputs_from_json(text: str) -> tuple[LoopState, Budget]:
    state, budget = json.loads(text)
    return _build(LoopState, state), Budget(**budget)


def _dumps(value: Any) -> str:
    def plain(each: Any) -> Any:
        """Encode a value for JSON. A field that has its default is left out."""
        if isinstance(each, Enum):
            return each.name
        fields = ((field.name, getattr(each, field.name), field.default) for field in dataclasses.fields(each))
        return {name: value for name, value, default in fields if value != default}

    return json.dumps(value, default=plain, separators=(",", ":"))


def _build(kind: Any, fields: dict[str, Any]) -> Any:
    return kind(**{name: _READERS[name](value) if name in _READERS else value for name, value in fields.items()})
