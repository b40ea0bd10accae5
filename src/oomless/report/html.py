"""A report as one HTML file that needs no network. Only zooming and searching need its one script."""

from __future__ import annotations

import base64
import hashlib
import re
import shlex
from pathlib import Path

import jinja2
from markupsafe import Markup

from ..diagnose.model import Report
from ..sizes import format_size
from . import charts, durations, words
from .flame import flame_graph
from .gpu_bars import fold_gpus
from .text import plain

_PAGE = Path(__file__).parent / "page"
_ORIGINS = {
    "check": "A rehearsal on a virtual GPU",
    "compare": "Rehearsals on several virtual GPUs",
    "fit": "A search for a plan that fits",
    "run": "A watched run",
    "log": "Read from a log",
    "snapshot": "Read from a PyTorch memory snapshot",
    "pid": "A look at a running process",
}


def to_html(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(size=format_size, prose=_prose)
    script = (_PAGE / "flame.js").read_text(encoding="utf-8")
    return environment.get_template("report.html").render(
        report=report,
        origin=_ORIGINS[report.origin],
        command=shlex.join(report.command),
        groups=fold_gpus(report),
        style=Markup((_PAGE / "style.css").read_text(encoding="utf-8")),
        flame=flame_graph(report.allocations),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        charts=charts,
        durations=durations,
        words=words,
    )


def _prose(text: str) -> Markup:
    """A sentence in which `names` are set as code."""
    pieces = re.split("`([^`]+)`", plain(text))
    return Markup().join(Markup("<code>%s</code>") % piece if n % 2 else piece for n, piece in enumerate(pieces))


def _shown(value: object) -> object:
    """Make a value fit to show. Every value passes through here on its way to being escaped."""
    if value is None:
        return ""
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value
