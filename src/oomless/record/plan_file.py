"""Reads, checks and writes `plan.toml`."""

from __future__ import annotations

import difflib
import re
import sys
import tokenize
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from ..errors import UserError
from ..probe.block_names import parse_block
from ..probe.fixes.table import FIXES, OPTIMIZERS
from ..sizes import GIB, KIB, MIB, parse_size
from .plan import FORMAT, SITE_KEYS, Plan, Site
from .text import encoding_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LARGEST_FILE = MIB
_HEADING = "# Use with: oomless run --plan THIS_FILE -- COMMAND\n"
_AGAIN = "Correct the plan, or make a new one with `oomless fit`."


class _Wrong(Exception):
    """Says what a value should have been."""


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise _Wrong("true or false")
    return value


def _count(value: Any) -> int:
    if type(value) is not int or not 0 < value < 1 << 31:
        raise _Wrong("a whole number above zero")
    return value


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise _Wrong("a list of quoted texts")
    return value


def _blocks(value: Any) -> list[str]:
    if not all(parse_block(name) for name in _texts(value)):
        raise _Wrong('a list of blocks such as "ResNet.layer1.0" or "Net.features[0:6]"')
    return value


def _size(value: Any) -> int:
    if type(value) is int and value == 0:
        return 0
    try:
        return parse_size(value if isinstance(value, str) else "")
    except UserError:
        raise _Wrong('a quoted size such as "12GiB", or 0') from None


def _optimizer(value: Any) -> str:
    if value not in OPTIMIZERS:
        raise _Wrong(f"one of {', '.join(map(repr, OPTIMIZERS))}")
    return str(value)


def _sites(value: Any) -> list[Site]:
    wrong = _Wrong("a list of tables, each with a quoted `file`, a `line` number and the line's quoted `source`")
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise wrong
    for each in value:
        _reject_unknown(each, ("file", "line", "source"), " in a call site")
        file, line, source = each.get("file"), each.get("line"), each.get("source")
        if not (isinstance(file, str) and type(line) is int and isinstance(source, str)):
            raise wrong
        if not file or "\0" in file or line < 1 or not source.strip():
            raise wrong
    return [Site(**each) for each in value]


class _Key(NamedTuple):
    read: Callable[[Any], Any]
    comment: str


_READERS: dict[str, Callable[[Any], Any]] = {
    "flag": _flag,
    "size": _size,
    "count": _count,
    "name": _optimizer,
    "blocks": _blocks,
    "sites": _sites,
}
# In the order of the file, where tables must come last.
_KEYS = {
    "format": _Key(_count, ""),
    "rehearsed": _Key(_flag, ""),
    "made_for": _Key(_texts, ""),
    "batch": _Key(_count, "Fills {batch} in the command. Results may change."),
    "accumulate": _Key(_count, "Fills {accumulate} in the command. Results may change."),
    **{
        key: _Key(_READERS[fix.kind], fix.comment)
        for key, fix in sorted(FIXES.items(), key=lambda each: each[0] in SITE_KEYS)
    },
}


def read_plan(path: Path) -> Plan:
    table = _read_table(path)
    version = table.get("format")
    if type(version) is int and version > FORMAT:
        raise UserError(
            f"The plan {path} has format {version}, and this oomless reads format {FORMAT}.",
            "Upgrade oomless, or make a new plan with `oomless fit`.",
        )
    _reject_unknown(table, _KEYS, "")
    if not table:
        raise UserError(f"The plan {path} is empty.", "Make one with `oomless fit`.")
    values = {}
    for key, value in table.items():
        try:
            values[key] = _KEYS[key].read(value)
        except _Wrong as wrong:
            raise UserError(f"In the plan {path}, `{key}` must be {wrong}, not {value!r:.80}.", _AGAIN) from None
    return Plan(**values)


def _read_table(path: Path) -> dict[str, Any]:
    wanted = "Give the plan.toml that `oomless fit` wrote."
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UserError(f"Cannot read the plan {path}: {error.strerror}.", wanted) from None
    if len(data) > _LARGEST_FILE:
        raise UserError(f"{path} is over 1 MiB, too large to be a plan.", wanted)
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(f"The plan {path} is not UTF-8 text.", f"{wanted} If you edited it, save it as UTF-8.")
    try:
        return tomllib.loads(re.sub(r"\r+\n?", "\n", text))
    except (ValueError, RecursionError) as error:
        raise UserError(f"The plan {path} is not valid TOML: {error}.", _AGAIN) from None


def _reject_unknown(table: dict[str, Any], known: Iterable[str], where: str) -> None:
    names = list(known)
    for key in table:
        if key in names:
            continue
        near = difflib.get_close_matches(key.lower()[:80], names, n=1)
        if where and key in _KEYS:
            advice = "Move it above the first [[table]], where it applies to the whole plan."
        else:
            advice = f"Did you mean `{near[0]}`?" if near else f"The keys are {', '.join(names)}."
        raise UserError(f"The plan has an unknown key {key!r:.80}{where}.", advice)


def check_sites(plan: Plan, cwd: Path) -> None:
    """Raise unless each call site still reads as it did when the plan was made."""
    for site in (site for key in SITE_KEYS for site in getattr(plan, key)):
        try:
            with tokenize.open(cwd / site.file) as file:
                lines = [line.strip() for line in file]
        except (OSError, SyntaxError, ValueError) as error:
            raise UserError(
                f"The plan names {site}, which cannot be read from {cwd}: {getattr(error, 'strerror', error)}.",
                "Start from the folder that the plan was made in, or make a new plan with `oomless fit`.",
            ) from None
        matches = [number for number, line in enumerate(lines, 1) if _same_line(line, site.source.strip())]
        if site.line in matches:
            continue
        found = f"is now {lines[site.line - 1]!r:.200}" if site.line <= len(lines) else "is past the end of the file"
        moved = f"That code is now at line {matches[0]}: change `line` in the plan, or make" if matches else "Make"
        raise UserError(
            f"The plan no longer matches the script: {site} was {site.source!r} and {found}.",
            f"{moved} a new plan with `oomless fit`.",
        )


def _same_line(line: str, source: str) -> bool:
    """Whether it is the line of which a record kept `source`, which is at most its first 200 characters."""
    return line == source or line[:200].strip() == source


def is_written_plan(path: Path) -> bool:
    """Whether `write_plan` made the file."""
    try:
        with path.open("rb") as file:
            return file.readline(len(_HEADING)) == _HEADING.encode()
    except OSError:
        return False


def write_plan(plan: Plan, path: Path) -> None:
    parts = [_HEADING]
    for key, (_, comment) in _KEYS.items():
        value = getattr(plan, key)
        if comment and value == getattr(Plan(), key):
            continue
        parts.append((f"\n# {comment}\n" if comment else "") + _entry(key, value))
    path.write_text("".join(parts), encoding="utf-8", errors="replace")


def _entry(key: str, value: Any) -> str:
    if key in SITE_KEYS:
        return "\n".join(f"[[{key}]]\n{tomli_w.dumps(vars(site))}" for site in value)
    if isinstance(value, list):
        line = f"{key} = [{', '.join(tomli_w.dumps({'x': each})[4:-1] for each in value)}]\n"
        if len(line) <= 120:
            return line
    return tomli_w.dumps({key: _spelt(value) if _KEYS[key].read is _size else value})


def _spelt(size: int) -> str | int:
    """Spell a size exactly, in the largest unit that allows it."""
    if size == 0:
        return 0
    whole = (f"{size // unit}{name}" for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")) if size % unit == 0)
    return next(whole, f"{size / KIB:.10f}KiB")


def read_plan_for(path: Path, cwd: Path) -> Plan:
    """Read a plan, and check it against the scripts of a job that starts in `cwd`."""
    plan = read_plan(path)
    check_sites(plan, cwd)
    return plan
