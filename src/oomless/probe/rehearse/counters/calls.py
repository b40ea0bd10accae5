"""Evaluates calls. A Python function is waited for; of any other, the recorder knows the result or does not."""

from __future__ import annotations

import ast
import collections
import functools
import inspect
import math
import re
import types
from typing import Any

import torch

from .. import budget
from . import clock, containers, draws, libraries, sizes
from .attributes import MISSING, class_attribute, look_up
from .expressions import METADATA, collection, fixed_item, items_of, load_attribute
from .iteration import advance
from .operations import apply, doubts_of, length, truth
from .scope import Call, Evaluation, Scope, evaluates
from .slots import Slot
from .stores import store_attribute
from .terms import (
    CERTAIN,
    OF_VALUES,
    UNKNOWN,
    Doubts,
    TensorOutline,
    Value,
    is_array,
    is_plain,
    is_scalar,
    is_tensor,
    literal,
)

_CONTAINERS = (list, dict, set, collections.deque)
_ABOUT_TYPES = (isinstance, issubclass, type, callable, id, torch.is_tensor, torch.is_floating_point, inspect.isclass)
_SHAPE_METHODS = {"size", "dim", "numel", "nelement", "is_contiguous", "is_floating_point", "element_size", "stride"}
_RANDOM_METHODS = ("uniform_", "random_", "normal_", "bernoulli_")


@evaluates(ast.Call)
def _call(scope: Scope, node: ast.Call) -> Evaluation[Value]:
    holder = None
    if isinstance(node.func, ast.Attribute):
        holder = yield from _holder_of_method(scope, node.func)
        function = yield from _method(scope, node.func, holder)
    else:
        function = yield from scope.evaluate(node.func)
    given: list[Value] = []
    named: dict[str, Value] = {}
    for argument in node.args:
        value = yield from scope.evaluate(argument.value if isinstance(argument, ast.Starred) else argument)
        spread = items_of(scope, value) if isinstance(argument, ast.Starred) else [value]
        given += [Value(doubts=value.doubts)] if spread is None else spread
    for keyword in node.keywords:
        value = yield from scope.evaluate(keyword.value)
        if keyword.arg is not None:
            named[keyword.arg] = value
        elif type(value.real) is dict:
            named.update({key: fixed_item(scope, value, key) for key in value.real})
    if holder is not None and (holder.real is UNKNOWN or type(holder.real) is TensorOutline):
        return _call_on_tensor(scope, node, holder, given, named)
    return (yield from _call_function(scope, node, function.real, holder, given, named))


def _is_super(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super"


def _holder_of_method(scope: Scope, node: ast.Attribute) -> Evaluation[Value]:
    if _is_super(node.value) and scope.code.co_argcount:
        return (yield from scope.evaluate(ast.Name(scope.code.co_varnames[0], ast.Load())))
    return (yield from scope.evaluate(node.value))


def _method(scope: Scope, node: ast.Attribute, holder: Value) -> Evaluation[Value]:
    if not _is_super(node.value):
        return (yield from load_attribute(scope, holder, node.attr))
    kind, bases = scope.variable_now("__class__"), type(holder.real).__mro__
    later = bases[bases.index(kind) + 1 :] if kind in bases else ()
    found = next((vars(each)[node.attr] for each in later if node.attr in vars(each)), None)
    return Value(types.MethodType(found, holder.real)) if isinstance(found, types.FunctionType) else Value()


def _call_on_tensor(scope: Scope, node: Any, holder: Value, given: list[Value], named: dict[str, Value]) -> Value:
    """A method of a tensor, or of a result that may be one."""
    name, shape = node.func.attr, getattr(holder.real, "shape", UNKNOWN)
    if name in _SHAPE_METHODS or name in METADATA:
        if shape is UNKNOWN or name not in ("size", "dim", "numel", "nelement"):
            return Value()
        if name != "size":
            return Value(len(shape) if name == "dim" else math.prod(shape))
        axis = [*given, *named.values()]
        return apply(scope.recording, tuple.__getitem__, "{}[{}]", Value(shape), axis[0]) if axis else Value(shape)
    if name == "add_" and given:
        scope.recording.note_increment(holder, given[0])
    result = _hand_over(scope, node, [holder, *given], named, may_allocate=True)
    return Value(doubts=frozenset([scope.recording.unreadable])) if name in _RANDOM_METHODS else result


def _hand_over(scope: Scope, node: Any, given: list[Value], named: dict[str, Value], may_allocate: bool) -> Value:
    """The result of code that is not followed."""
    for each in (*given, *named.values()):
        if may_allocate:
            sizes.note(scope, node, each)
        else:
            scope.handed_over += scope.recording.moving_parts(each)
    return Value(doubts=doubts_of(scope.recording, [*given, *named.values()]))


def _call_function(
    scope: Scope, node: Any, function: Any, holder: Value | None, given: list[Value], named: dict[str, Value]
) -> Evaluation[Value]:
    if function is UNKNOWN or function is MISSING:
        return _hand_over(
            scope, node, given, named, may_allocate=not (holder and libraries.is_host_only(holder.real))
        ).doubted(_doubts_about_state(scope, holder))
    kind = type(function)
    if kind is functools.partial:
        given = [*(scope.recording.lasting(each) for each in function.args), *given]
        named = {**{name: scope.recording.lasting(each) for name, each in function.keywords.items()}, **named}
        return (yield from _call_function(scope, node, function.func, None, given, named))
    known = yield from _known_call(scope, node, function, holder, given, named)
    if known is not None:
        return known
    if issubclass(kind, torch.nn.Module):
        module = holder if holder is not None and holder.real is function else scope.recording.lasting(function)
        function, holder = look_up(function, "forward"), module
    elif issubclass(kind, type):
        return (yield from _construct(scope, node, function, given, named))
    elif kind not in (types.FunctionType, types.MethodType):
        method = class_attribute(kind, "__call__")  # type: ignore[arg-type]
        function = types.MethodType(method, function) if isinstance(method, types.FunctionType) else function
    if type(function) is types.MethodType:
        is_holder = holder is not None and holder.real is function.__self__
        given = [holder if holder and is_holder else scope.recording.lasting(function.__self__), *given]
        function = function.__func__
    if type(function) is not types.FunctionType:
        result = _hand_over(scope, node, given, named, may_allocate=not libraries.is_host_only(function))
        return result.doubted(_doubts_about_state(scope, holder))
    return (yield from _wait_for(scope, node, function, given, named))


def _doubts_about_state(scope: Scope, holder: Value | None) -> Doubts:
    real = holder.real if holder else None
    is_stateless = is_scalar(real) or isinstance(real, (types.ModuleType, type, re.Pattern)) or is_array(real)
    return CERTAIN if is_stateless or not scope.is_user else frozenset([scope.recording.unreadable.of_state])


def _wait_for(scope: Scope, node: Any, function: Any, given: list[Value], named: dict[str, Value]) -> Evaluation[Value]:
    inner = function
    while type(inner) is types.FunctionType and not _is_followed(inner) and "__wrapped__" in vars(inner):
        inner = vars(inner)["__wrapped__"]
    if (
        type(inner) is not types.FunctionType
        or not _is_followed(inner)
        or "_torchdynamo_orig_callable" in vars(function)
    ):
        doubts = _hand_over(scope, node, given, named, may_allocate=not libraries.is_host_only(function)).doubts
        if function.__code__.co_flags & inspect.CO_GENERATOR:
            return Value(doubts=doubts)
        reads = budget.done.reads
        result: Value = yield Call(function.__code__, {})
        if libraries.is_model(function.__code__) and reads == budget.done.reads:
            # The numbers that a model returns without having read a tensor come from shapes, or from its arguments.
            plain = [each for each in (*given, *named.values()) if is_scalar(each.real)]
            doubts = doubts - OF_VALUES | doubts_of(scope.recording, plain)
        return (
            scope.recording.unexplained(result.real, node, doubts | result.doubts)
            if type(result.real) is not TensorOutline
            else result
        )
    arguments = _bind(scope, inner.__code__, given, named)
    if inner.__code__.co_flags & inspect.CO_GENERATOR:
        scope.recording.arguments_of[id(inner.__code__)] = {
            name: each for name, each in arguments.items() if is_scalar(each.real)
        }
        return Value()
    return (yield Call(inner.__code__, arguments, inner))


def _is_followed(function: Any) -> bool:
    return libraries.is_evaluated(function.__code__)


def _bind(scope: Scope, code: types.CodeType, given: list[Value], named: dict[str, Value]) -> dict[str, Value]:
    count = code.co_argcount + code.co_kwonlyargcount
    names, extra = code.co_varnames[:count], list(code.co_varnames[count:])
    arguments = dict(zip(names[: code.co_argcount], given))
    arguments.update({name: each for name, each in named.items() if name in names})
    if code.co_flags & inspect.CO_VARARGS:
        arguments[extra.pop(0)] = collection(scope, tuple, dict(enumerate(given[code.co_argcount :])))
    if code.co_flags & inspect.CO_VARKEYWORDS:
        arguments[extra[0]] = collection(scope, dict, {name: each for name, each in named.items() if name not in names})
    return arguments


def _construct(scope: Scope, node: Any, kind: type, given: list[Value], named: dict[str, Value]) -> Evaluation[Value]:
    constructor, made = class_attribute(kind, "__init__"), Value(owner=Slot())
    if type(constructor) is types.FunctionType and _is_followed(constructor):
        yield from _wait_for(scope, node, constructor, [made, *given], named)
        return made
    fields = getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", None)
    if fields is not None or kind in (dict, types.SimpleNamespace) or kind.__name__ == "Namespace":
        for name, each in {**dict(zip(fields or (), given)), **named}.items():
            scope.recording.write(made.owner or Slot(), ("item" if kind is dict else "attribute", name), each)
        return made
    return _hand_over(scope, node, given, named, may_allocate=not libraries.is_host_only(kind))


def _known_call(
    scope: Scope, node: Any, function: Any, holder: Value | None, given: list[Value], named: dict[str, Value]
) -> Evaluation[Value | None]:
    """The result of a function that the recorder knows, or None for any other."""
    recording, kind = scope.recording, type(function)
    if kind in (types.FunctionType, types.MethodType) and libraries.is_evaluated(
        getattr(function, "__code__", _call.__code__)
    ):
        return None
    if any(function is each for each in _ABOUT_TYPES):
        return _about_type(function, given)
    if kind is types.BuiltinFunctionType and function.__module__ == "builtins" and given:
        known = yield from _built_in(scope, node, function, given)
        if known is not None:
            return known
    if holder is not None and kind is types.BuiltinFunctionType and function.__self__ is holder.real:
        if isinstance(holder.real, _CONTAINERS):
            return containers.call_method(scope, node, holder, function.__name__, given)
        if (is_scalar(holder.real) or is_tensor(holder.real)) and not named:
            return _call_on_scalar(scope, function.__name__, holder, given)
    if function is bool and given:
        return truth(recording, node, given[0])
    if libraries.is_pure(function):
        return _call_pure(scope, node, function, given, named)
    drawn = clock.read(function, given) or draws.draw(scope, node, function, given, named)
    if drawn is not None:
        _hand_over(scope, node, given, named, may_allocate=True)
    return drawn


def _about_type(function: Any, given: list[Value]) -> Value:
    """What something is does not depend on the values in it."""
    reals = [each.real for each in given]
    if function not in (isinstance, torch.is_tensor) or not reals or any(real is UNKNOWN for real in reals):
        return Value()
    kinds = reals[1] if function is isinstance and len(reals) == 2 else torch.Tensor
    if type(reals[0]) is TensorOutline:
        return Value(True) if kinds is torch.Tensor else Value()
    is_simple = all(type(each) is type or each is torch.Tensor for each in (kinds if type(kinds) is tuple else [kinds]))
    return Value(issubclass(type(reals[0]), kinds)) if is_simple else Value()


def _built_in(scope: Scope, node: Any, function: Any, given: list[Value]) -> Evaluation[Value | None]:
    first, name = given[0], given[1].real if len(given) > 1 else None
    if function is len:
        method = class_attribute(type(first.real), "__len__")  # type: ignore[arg-type]
        if type(method) is types.FunctionType:
            return (yield from _wait_for(scope, node, method, [first], {}))
        return length(scope.recording, first)
    if function is next and first.real is not UNKNOWN:
        if type(first.real) is list:  # a generator expression, which the recorder has run to its end
            return apply(scope.recording, _first, f"{literal(_first)}({'{}, ' * len(given)})", *given)
        return (yield from advance(scope, node, first))
    if function in (getattr, hasattr, setattr) and type(name) is str:
        scope.recording.pin(node, given[1])
        if function is setattr:
            yield from store_attribute(scope, node, first, name, given[-1])
            return Value(None)
        found = yield from load_attribute(scope, first, name)
        if function is hasattr:
            return Value(UNKNOWN if found.real is UNKNOWN else found.real is not MISSING)
        return found if found.real is not MISSING else given[2] if len(given) > 2 else Value()
    return None


def _first(items: list[Any], *default: Any) -> Any:
    return (*items[:1], *default)[0]


def _call_on_scalar(scope: Scope, name: str, holder: Value, given: list[Value]) -> Value:
    if name in ("format", "join") or name.endswith("_"):
        return Value()
    template = f"{{}}.{name}({'{}, ' * len(given)})"
    return apply(scope.recording, lambda each, *rest: getattr(each, name)(*rest), template, holder, *given)


def _call_pure(scope: Scope, node: Any, function: Any, given: list[Value], named: dict[str, Value]) -> Value:
    recording, count = scope.recording, len(given)
    template = f"{literal(function)}({'{}, ' * count}{''.join(name + '={}, ' for name in named)})"
    result = apply(
        recording,
        lambda *reals: function(*reals[:count], **dict(zip(named, reals[count:]))),
        template,
        *given,
        *named.values(),
    )
    if function is range and is_plain(result.real):
        if result.term:
            end = result.real.start + len(result.real) * result.real.step
            recording.ranges[end, result.real.step] = (given[0], given[1]) if count > 1 else (Value(0), given[0])
            truth(recording, node, result)
        if result.doubts - OF_VALUES != CERTAIN:
            sizes.note(scope, node, Value(len(result.real), doubts=result.doubts))
        return Value(result.real)
    return result
