"""A plan: the fixes to apply to a job from outside. `plan_file` reads and writes it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..probe.allocator_settings import with_expandable_segments
from ..probe.fixes.table import FIXES, FixSpec, is_on
from ..sizes import format_size

FORMAT = 1
SITE_KEYS = [key for key, fix in FIXES.items() if fix.kind == "sites"]


@dataclass(frozen=True)
class Site:
    """A line of the job's code. Its text tells whether the script has changed since the plan was made."""

    file: str  # absolute, or relative to the folder that the job starts in
    line: int
    source: str

    @classmethod
    def at(cls, file: str, line: int, source: str, cwd: Path) -> Site:
        """A site that stays valid when the project's folder is moved."""
        path = cwd / file
        return cls(str(path.relative_to(cwd) if path.is_relative_to(cwd) else path), line, source.strip())

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass
class Plan:
    format: int = FORMAT
    rehearsed: bool = False
    made_for: list[str] = field(default_factory=list)  # the command, with its placeholders
    drop_graph: list[Site] = field(default_factory=list)
    load_to_cpu: list[Site] = field(default_factory=list)
    expandable_segments: bool = False
    raise_descriptor_limit: bool = False
    share_datasets: bool = False
    keep_cuda_out_of_workers: bool = False
    recompute: list[str] = field(default_factory=list)  # such as "ResNet.layer1.0" or "Net.features[0:6]"
    offload_above: int | None = None  # bytes allocated on a GPU
    batch: int | None = None
    accumulate: int | None = None
    gradient_checkpointing: bool = False  # this and the next five are switches of a trainer
    eval_accumulation: bool = False
    eval_batch: int | None = None
    micro_batch: int | None = None
    chunked_loss: bool = False
    optimizer: str | None = None
    survey: bool = False  # for rehearsals of a search only, and never in a file: see probe/fixes/survey.py

    def to_settings(self, cwd: Path | None = None) -> dict[str, Any]:
        """The plan as the probe takes it. Sites become absolute, because a job may change its folder."""
        settings = dataclasses.asdict(self)
        for site in (site for key in SITE_KEYS for site in settings[key]):
            site["file"] = os.path.realpath((cwd or Path.cwd()) / site["file"])
        return settings

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """The variables to add to `base`."""
        return with_expandable_segments(base) if self.expandable_segments else {}

    def command(self, command: Sequence[str]) -> list[str]:
        """The command with `{batch}` and `{accumulate}` filled in."""
        words = list(command)
        for name, value in (("batch", self.batch), ("accumulate", self.accumulate)):
            placeholder = f"{{{name}}}"
            if value is not None:
                words = [word.replace(placeholder, str(value)) for word in words]
            elif any(placeholder in word for word in words):
                raise UserError(
                    f"The command has {placeholder}, but the plan gives no `{name}`.",
                    f"Write a number in its place, or add `{name} = N` to the plan.",
                )
        return words

    def without_sizes(self) -> Plan:
        return dataclasses.replace(self, batch=None, accumulate=None)

    @property
    def same_results(self) -> bool:
        return all(same for _, same in self.remedies())

    def remedies(self) -> list[tuple[str, bool]]:
        """A summary of each fix, and whether it keeps the same results."""
        fixes = [
            (fix.summary.format(value=each), fix.same_results)
            for key, fix in FIXES.items()
            for each in _shown(fix, getattr(self, key))
        ]
        sizes = [f"a batch of {self.batch}"] if self.batch is not None else []
        if self.accumulate is not None:
            sizes.append(f"{self.accumulate} batch{'es' * (self.accumulate != 1)} to each optimizer step")
        return fixes + ([(f"Use {' and '.join(sizes)}", False)] if sizes else [])


def _shown(fix: FixSpec, value: Any) -> list[object]:
    """The fix's value as its summary shows it, once for each line that it gets in a report."""
    if fix.kind == "sites" or not is_on(value):
        return value or []
    if fix.kind == "blocks":
        return [f"{len(value)} block{'s' * (len(value) != 1)}"]
    return [format_size(value) if fix.kind == "size" else value]
