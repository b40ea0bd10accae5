"""What only the job's own processes know about the host: who holds its memory, and what workers are given."""

from __future__ import annotations

from ...settings import Settings
from . import in_worker, trends, workers


def install(settings: Settings) -> None:
    for part in (workers, in_worker, trends):
        part.install(settings)
