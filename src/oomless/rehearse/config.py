"""What to rehearse, and how."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..launch.command import check_command
from ..probe.settings import Settings, Sizes
from ..record.plan import Plan
from ..virtual.catalog import GpuSpec
from ..virtual.spec import parse_spec
from .slurm import is_slurms


@dataclass(frozen=True)
class RehearsalConfig:
    command: list[str]
    spec: str | None  # None for a machine without GPUs
    ram_bytes: int | None = None
    then: list[str] | None = None
    full: bool = False
    values: Literal["small", "all"] = "small"
    sizes: Sizes = "typical"
    seconds: float = Settings.seconds
    plan: Plan | None = None
    allow_network: bool = False
    allow_downloads: bool = False  # from the Hugging Face Hub, weights excepted
    isolated: bool = True
    scratch_bytes: int | None = None
    all_ranks: bool = False
    stall_after: float | None = None
    export_snapshot: bool = False
    assumed: tuple[str, ...] = ()  # the places of gaps, as FILE:LINE
    gpu_bytes: int | None = None  # in place of each GPU's own capacity, to measure what does not fit
    withheld_bytes: int = 0  # from each GPU's capacity
    finds_need: bool = False  # after a failure, rehearse the whole job again with room
    overdraft_after: int | None = None  # see Settings, as for the next four
    estimates_time: bool = False
    watches_capacity: bool = False
    measures_host: bool = True
    shared_folder: Path | None = None
    cwd: Path = field(default_factory=Path.cwd)
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))

    @property
    def gpus(self) -> list[GpuSpec]:
        gpus = parse_spec(self.spec) if self.spec is not None else []
        return [
            dataclasses.replace(gpu, capacity_bytes=(self.gpu_bytes or gpu.capacity_bytes) - self.withheld_bytes)
            for gpu in gpus
        ]

    def validate(self) -> None:
        """Raise UserError for GPUs that are unknown, or a command that cannot start."""
        _ = self.gpus
        for command in (self.command, self.then):
            if command is not None and not (command and is_slurms(command[0])):
                check_command(command, self.cwd, self.environment)
