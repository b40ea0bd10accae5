"""What the launcher tells the probe: in a variable. The record keeps a copy as `settings.json`."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Literal

FILE_NAME = "settings.json"

# Which loops a rehearsal may cut short. Those that it may not cut are still fast-forwarded.
SkipMode = Literal["all", "training", "none"]
# What a size comes to where synthetic values decide it.
Sizes = Literal["typical", "largest", "smallest"]


@dataclass(frozen=True)
class Settings:
    rehearsal: bool = False  # on the virtual GPU
    full: bool = False  # shorten and fast-forward nothing
    values: Literal["small", "all"] = "small"
    sizes: Sizes = "typical"
    skip_mode: SkipMode = "all"
    seconds: float = 60.0  # the time that a shortened rehearsal plans for
    live_ranks: int | None = None  # start only this many of a launcher's ranks
    pause_at_checkpoint: bool = False  # so that the launcher can keep the files for `--then`
    export_snapshot: bool = False
    record_decisions: bool = False  # write the loop policy's inputs, so that they can be replayed
    overdraft_after: int | None = None  # so many out-of-memory errors, the GPUs give whatever is asked for
    estimates_time: bool = False
    watches_capacity: bool = False  # record whether the job asks for its GPU's size
    measures_host: bool = True  # False where another rehearsal of the job does that
    shared_folder: str | None = None  # of the rehearsals of one job, in which they keep what holds for all
    plan: dict[str, Any] | None = None
    gpu_uuids: list[str] | None = None  # of a real machine's GPUs, by NVML's index

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Settings:
        return cls(**json.loads(text))
