"""What only the job's own processes know about the host: who holds its memory, and what workers are given."""

from __future__ import annotations

from ...parts import install_parts
from .. import Options


def install(options: Options) -> None:
    install_parts(__name__, ("workers", "in_worker", "trends"), options)
