"""How a report shows itself in Python: printed, or in a notebook."""

from __future__ import annotations

import io
from html import escape

from ..diagnose.model import Report
from .html import to_html
from .json import to_json
from .terminal import print_report

__all__ = ["as_embedded_html", "as_text", "to_json"]


def as_text(report: Report) -> str:
    screen = io.StringIO()
    print_report(report, screen)
    return screen.getvalue()


def as_embedded_html(report: Report) -> str:
    """The page in a frame of its own, so that its styles leave the notebook alone."""
    style = "width: 100%; height: 44rem; border: 0; resize: vertical"
    page = escape(to_html(report))
    return f'<iframe title="oomless report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
