"""The folders that a sandbox works with, and what a mechanism must offer."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

BUILT = Path(__file__).parent / "built"
SHM = Path("/dev/shm")
HARMLESS_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")

Step = list[str]  # one instruction to the launcher; native/enter/main.c lists them


@dataclass(frozen=True)
class SandboxLayout:
    scratch: Path
    writable: tuple[Path, ...]
    base: Path | None

    @property
    def private(self) -> Path:
        """A folder that looks empty to the job."""
        return self.scratch / "private"

    @property
    def files(self) -> Path:
        """What the job wrote, in the mechanism's own format."""
        return self.private / "files"

    @property
    def notes(self) -> Path:
        """A folder shared with the job: settings for the preloaded library, refused connections, trackers' stores."""
        return self.scratch / "notes"


class Mechanism(Protocol):
    name: str
    phrase: str

    def settings(self) -> list[tuple[str, str]]:
        """Entries for native/common/settings.c."""

    def steps(self) -> list[Step]:
        """What the launcher does to confine one command."""

    def shm_files(self) -> Path | None:
        """Where the job's changes to /dev/shm are, unless the launcher hands that over."""
