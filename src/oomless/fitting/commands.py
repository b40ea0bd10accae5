"""The `oomless fit` commands to try when a search found nothing."""

from __future__ import annotations

import dataclasses
import shlex

from ..rehearse.config import RehearsalConfig
from ..sizes import GIB
from .outcome import Outcome


def other_searches(outcome: Outcome, rehearsal: RehearsalConfig, total: int | None) -> list[str]:
    """List the searches that may succeed where this one did not."""
    replace, then, count = dataclasses.replace, rehearsal.then, len(rehearsal.gpus)
    if outcome.found.ignored_argument and outcome.trial.lacks_room:
        fill = outcome.trial.plan.command
        return [_fit_command(replace(rehearsal, command=fill(rehearsal.command), then=then and fill(then)), None)]
    others = [replace(rehearsal, ram_bytes=outcome.enough_ram)] if outcome.enough_ram else []
    if gpu := outcome.found.smallest_card:
        others.append(replace(rehearsal, spec=gpu if count == 1 else f"{gpu}:{count}"))
    return [_fit_command(other, total) for other in others]


def _fit_command(rehearsal: RehearsalConfig, total: int | None) -> str:
    ram, then = rehearsal.ram_bytes, rehearsal.then
    options = {
        "--gpu": rehearsal.spec,
        "--ram": ram and f"{ram / GIB:g}GiB",
        "--then": then and shlex.join(then),
        "--total-batch": total,
    }
    words = [str(word) for option in options.items() if option[1] for word in option]
    return shlex.join(["oomless", "fit", *words, "--", *rehearsal.command])
