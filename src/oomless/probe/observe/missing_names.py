"""Tells a misspelt name or attribute from one that the job has not set yet."""

from __future__ import annotations

import ast
import linecache
import re
import sys
from typing import Any

from ..guard import guarded
from ..inspect import sites
from ..inspect.source import source_of

_MISSING = re.compile(r"(?:^name|has no attribute) '(\w+)'")


@guarded
def is_never_set(error: BaseException, files: list[str]) -> bool:
    """Whether the error is about a name that nothing sets in these files, the user's modules or the object's class."""
    found = _MISSING.search(str(error))
    if not isinstance(error, (NameError, AttributeError)) or found is None or "'NoneType'" in str(error):
        return False
    modules = [vars(each).get("__file__") for each in list(sys.modules.values()) if type(each) is type(sys)]
    owners = [sys.modules.get(kind.__module__) for kind in type(getattr(error, "obj", None)).__mro__]
    candidates = {*files, *(each for each in modules if isinstance(each, str) and sites.is_user(each))}
    candidates.update(getattr(each, "__file__", None) or "" for each in owners)
    return not any(_sets(file, found[1], isinstance(error, NameError)) for file in candidates if file.endswith(".py"))


def _sets(file: str, name: str, is_variable: bool) -> bool:
    source = source_of(file) if name in "".join(linecache.getlines(file)) else None
    return source is not None and any(_binds(node, name, is_variable) for node in ast.walk(source.tree))


def _binds(node: Any, name: str, is_variable: bool) -> bool:
    if isinstance(node, (ast.Name, ast.Attribute)):
        written = node.id if isinstance(node, ast.Name) and is_variable else getattr(node, "attr", None)
        return written == name and isinstance(node.ctx, ast.Store)
    if isinstance(node, ast.Constant):  # as given to `setattr` or `register_buffer`
        return node.value == name
    return name in (getattr(node, "name", None), getattr(node, "asname", None), getattr(node, "arg", None))
