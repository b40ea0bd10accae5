"""Runs a target's `check_*` functions in order, in one process, and leaves the outcome of each in a file."""

import json
import os
import traceback
from pathlib import Path

MIB = 1 << 20


def run_all(namespace):
    for name, function in list(namespace.items()):
        if not name.startswith("check_"):
            continue
        try:
            function()
            outcome = "passed"
        except Exception:
            outcome = traceback.format_exc()
        Path(f"{name[len('check_') :]}.{os.getpid()}.outcome").write_text(json.dumps(outcome))
        if outcome != "passed" and "dist" in namespace:
            raise SystemExit(outcome)  # or the other ranks would wait for this one


def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


def anonymous_bytes():
    (line,) = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("RssAnon")]
    return int(line.split()[1]) * 1024
