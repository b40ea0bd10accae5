"""What statements that did not run would do, as far as their source and the frame's variables show.

Each call is resolved to the function that it would call. One that cannot be resolved may allocate.
"""

from __future__ import annotations

import ast
import builtins
import collections
import functools
import inspect
import io
import math
import pathlib
import sys
import types
from typing import Any, Iterable, Mapping

import torch

from . import libraries
from .attributes import MISSING, Computed, class_attribute, look_up
from .outline import body_of
from .terms import UNKNOWN, Marker, is_scalar, is_tensor

_HOST = Marker("HOST")  # an object that a host-only library made
_LEEWAY = 8  # for a size in a variable, which may have another value when the branch is taken
_DEEPEST, _MOST_FUNCTIONS = 6, 60
_NOTABLE_BYTES = 1 << 20
# Reductions, views and copies to the host.
_LIGHT_METHODS = {
    *("item", "tolist", "cpu", "numpy", "detach", "size", "dim", "numel", "view", "squeeze", "unsqueeze", "permute"),
    *("mean", "sum", "max", "min", "norm", "std", "var", "any", "all", "argmax", "isnan", "isinf", "isfinite"),
}
_FACTORIES = {prefix + name for prefix in ("", "new_") for name in ("zeros", "ones", "empty", "full")}
_CONVERSIONS = {"bool", "long", "int", "float", "half", "to", "type_as", "cuda"}
_BUILT_IN_METHODS = {
    name
    for kind in (str, list, dict, set, float, collections.deque, io.TextIOWrapper, pathlib.Path)
    for name in dir(kind)
} - {"copy"}


class Effects:
    def __init__(self) -> None:
        self.allocates = False  # it may
        self.exits = False  # from the loop or the program
        self.assigns: set[str] = set()  # the names of variables, and of attributes and keys with a dot before them
        self.at = 0  # the line at which it may allocate


def effects_of(nodes: Iterable[ast.AST], variables: Mapping[str, Any], namespace: Mapping[str, Any]) -> Effects:
    effects = Effects()
    reader = _EffectReader(effects, collections.ChainMap({}, variables, namespace, vars(builtins)), 0, set())  # type: ignore[arg-type]
    for node in nodes:
        reader.read(node)
        if effects.allocates:
            effects.at = getattr(node, "lineno", 0)
            break
    return effects


class _EffectReader:
    def __init__(self, effects: Effects, names: Any, depth: int, entered: set[Any]) -> None:
        self._effects, self._names, self._depth, self._entered = effects, names, depth, entered
        self._returned: Any = UNKNOWN

    def read(self, node: Any) -> Any:
        """Note a node's effects. Return what an expression stands for, or UNKNOWN."""
        if self._effects.allocates:
            return UNKNOWN
        special = getattr(self, f"_{type(node).__name__.lower()}", None)
        if special is not None:
            return special(node)
        for child in ast.iter_child_nodes(node):
            self.read(child)
        return _HOST if isinstance(node, (ast.JoinedStr, ast.Dict, ast.List, ast.ListComp, ast.DictComp)) else UNKNOWN

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _name(self, node: ast.Name) -> Any:
        return self._names.get(node.id, UNKNOWN)

    def _attribute(self, node: ast.Attribute) -> Any:
        holder = self.read(node.value)
        if holder is UNKNOWN or holder is _HOST:
            return holder
        found = look_up(holder, node.attr)
        if type(found) is Computed or found is UNKNOWN or found is MISSING:
            if libraries.is_host_only(holder) or getattr(holder, "__dict__", {}).get("__name__") in libraries.host_only:
                return _HOST
            is_property = type(found) is Computed and not found.arguments and not is_tensor(holder)
            return self._enter(found.function, [holder], {}, must_resolve=False) if is_property else UNKNOWN
        return found

    def _subscript(self, node: Any) -> Any:
        holder, key = self.read(node.value), self.read(node.slice)
        if isinstance(holder, dict) and is_scalar(key):
            return dict.get(holder, key, UNKNOWN)
        return _HOST if holder is _HOST else UNKNOWN

    def _index(self, node: Any) -> Any:  # Python 3.8
        return self.read(node.value)

    def _binop(self, node: ast.BinOp) -> Any:
        operands = [self.read(node.left), self.read(node.right)]
        self._effects.allocates |= any(map(_is_notable, operands))
        return _HOST if any(each is _HOST or isinstance(each, (str, pathlib.Path)) for each in operands) else UNKNOWN

    def _if(self, node: ast.If) -> None:
        """An arm behind an option that is off does not count."""
        is_option = isinstance(node.test, ast.Attribute) or (isinstance(node.test, ast.Name) and node.test.id.isupper())
        test = self.read(node.test)
        is_off = (
            is_option
            and (test is None or test is False)
            and f".{getattr(node.test, 'attr', '')}" not in self._effects.assigns
        )
        for child in node.orelse if is_off else [*node.body, *node.orelse]:
            self.read(child)

    def _assign(self, node: ast.Assign) -> None:
        value = self.read(node.value)
        for target in node.targets:
            self._store(target, value)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._store(node.target, self.read(node.value))

    def _augassign(self, node: ast.AugAssign) -> None:
        self.read(node.value)
        self._store(node.target, UNKNOWN)

    def _for(self, node: ast.For) -> None:
        items = self.read(node.iter)
        known = list(items[:16]) if type(items) in (list, tuple) else []
        for item in known or [_HOST if type(items) is range else UNKNOWN]:
            self._bind(node.target, item)
            for child in [*node.body, *node.orelse]:
                if not isinstance(child, ast.Break):
                    self.read(child)

    def _comprehension(self, node: ast.comprehension) -> None:
        for child in (node.iter, *node.ifs):
            self.read(child)

    def _withitem(self, node: ast.withitem) -> None:
        value = self.read(node.context_expr)
        if node.optional_vars:
            self._bind(node.optional_vars, _HOST if value is _HOST else UNKNOWN)

    def _import(self, node: ast.Import) -> None:
        for alias in node.names:
            self._names[alias.asname or alias.name.partition(".")[0]] = _imported(alias.name, bool(alias.asname))

    def _importfrom(self, node: ast.ImportFrom) -> None:
        module = _imported(node.module or "", True)
        for alias in node.names:
            self._names[alias.asname or alias.name] = (
                vars(module).get(alias.name, UNKNOWN) if inspect.ismodule(module) else module
            )

    def _return(self, node: ast.Return) -> None:
        self._returned = self.read(node.value) if node.value else None

    def _break(self, _node: ast.Break) -> None:
        self._effects.exits |= not self._depth

    def _raise(self, _node: ast.Raise) -> None:
        self._effects.exits |= not self._depth

    def _functiondef(self, _node: ast.AST) -> None:
        pass

    def _bind(self, target: ast.AST, value: Any) -> None:
        for each in ast.walk(target):
            if isinstance(each, ast.Name):
                self._names[each.id] = value if each is target else UNKNOWN

    def _store(self, target: Any, value: Any) -> None:
        """Another model or loader, or a parameter that is unfrozen, changes what later steps allocate."""
        effects = self._effects
        if isinstance(target, (ast.Tuple, ast.List)):
            for each in target.elts:
                self._store(getattr(each, "value", each) if isinstance(each, ast.Starred) else each, UNKNOWN)
            return
        before = self.read(target)
        if isinstance(before, (torch.nn.Module, torch.utils.data.DataLoader)) and value is not before:
            effects.allocates = True
        if isinstance(target, ast.Name):
            effects.assigns.update(() if self._depth and target.id in self._names.maps[0] else [target.id])
            self._names[target.id] = value
        elif isinstance(target, ast.Attribute):
            effects.assigns.add(f".{target.attr}")
            effects.allocates |= target.attr == "requires_grad"
        elif isinstance(target, ast.Subscript):
            effects.assigns.add(f".{self.read(target.slice)}")

    def _makes_small_tensor(self, node: ast.Call) -> bool:
        """Whether it is like `x.new_zeros((0, 4))` or `torch.ones(n).bool()`, with sizes that are known and small."""
        if not isinstance(node.func, ast.Attribute):
            return False
        if node.func.attr in _CONVERSIONS:
            return isinstance(node.func.value, ast.Call) and self._makes_small_tensor(node.func.value)
        holder = self.read(node.func.value) if node.func.attr in _FACTORIES and node.args else None
        if holder is not torch and not is_tensor(holder):
            return False
        sizes = [self.read(each) for each in getattr(node.args[0], "elts", node.args)]
        is_known = all(type(each) is int for each in sizes)
        is_fixed = all(isinstance(each, ast.Constant) for each in getattr(node.args[0], "elts", node.args))
        most = _NOTABLE_BYTES if is_fixed else _NOTABLE_BYTES // _LEEWAY
        return is_known and math.prod(sizes) * 4 <= most

    def _call(self, node: ast.Call) -> Any:
        if self._makes_small_tensor(node):
            return UNKNOWN
        function = self.read(node.func)
        given = [self.read(each) for each in node.args]
        named = {each.arg: self.read(each.value) for each in node.keywords}
        if function is UNKNOWN:
            self._effects.allocates |= getattr(node.func, "attr", "") not in (
                *_LIGHT_METHODS,
                *_BUILT_IN_METHODS,
                "state_dict",
            )
            return UNKNOWN
        self._effects.exits |= function is sys.exit and not self._depth
        return self._result_of(function, given, named)

    def _result_of(self, function: Any, given: list[Any], named: dict[Any, Any]) -> Any:
        if function is _HOST:
            return _HOST
        if isinstance(function, functools.partial):
            return self._result_of(function.func, [*function.args, *given], {**function.keywords, **named})
        holder, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        module = libraries.module_of(function)
        if is_tensor(holder) or (module.startswith("torch") and name in _LIGHT_METHODS):
            self._effects.allocates |= name not in _LIGHT_METHODS and (name == "requires_grad_" or name[-1:] != "_")
            return UNKNOWN
        if libraries.is_host_only(function):
            self._effects.allocates |= name in ("append", "extend", "add") and any(map(_is_notable, given))
            may_be_the_job_s = module.startswith(
                ("torch", "builtins", "collections", "itertools", "random", "_operator")
            )
            return UNKNOWN if may_be_the_job_s and name not in ("open", "str", "range") else _HOST
        if isinstance(function, types.MethodType):
            return self._enter(function.__func__, [holder, *given], named)
        if isinstance(function, type):
            constructor = class_attribute(function, "__init__")
            is_data = issubclass(function, (BaseException, tuple, dict)) or hasattr(function, "__dataclass_fields__")
            return UNKNOWN if is_data else self._enter(constructor, [UNKNOWN, *given], named)
        if not isinstance(function, (types.FunctionType, torch.nn.Module)):
            return self._enter(class_attribute(type(function), "__call__"), [function, *given], named)  # type: ignore[arg-type]
        return self._enter(function, given, named)

    def _enter(self, function: Any, given: list[Any], named: dict[Any, Any], must_resolve: bool = True) -> Any:
        function = inspect.unwrap(function) if isinstance(function, types.FunctionType) else None
        if function is not None and libraries.is_host_only(function):
            return _HOST
        body = body_of(function.__code__) if function and libraries.is_followed(function.__code__) else None
        if body is None or self._depth >= _DEEPEST or len(self._entered) > _MOST_FUNCTIONS:
            self._effects.allocates |= must_resolve
            return UNKNOWN
        code = function.__code__
        if (code, id(given[0]) if given else 0) in self._entered:
            return UNKNOWN
        self._entered.add((code, id(given[0]) if given else 0))
        own = {**dict.fromkeys((*code.co_varnames, *code.co_cellvars), UNKNOWN), **named}
        own.update(zip(code.co_varnames[: code.co_argcount], given))
        names = collections.ChainMap(own, _cells_of(function), function.__globals__, vars(builtins))
        inner = _EffectReader(self._effects, names, self._depth + 1, self._entered)
        for statement in body:
            inner.read(statement)
        return inner._returned


def _cells_of(function: Any) -> dict[str, Any]:
    try:
        return {
            name: cell.cell_contents for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ())
        }
    except ValueError:  # one is not set yet
        return dict.fromkeys(function.__code__.co_freevars, UNKNOWN)


def _imported(name: str, whole: bool) -> Any:
    package = name.partition(".")[0]
    return sys.modules.get(name if whole else package, _HOST if package in libraries.host_only else UNKNOWN)


def _is_notable(real: Any) -> bool:
    return is_tensor(real) and real.is_cuda and real.numel() * real.element_size() > _NOTABLE_BYTES
