"""Plans isolation without namespaces: the job may write nothing itself, and the supervisor writes to a shadow."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from oomless.launch.isolation.layout import SHM, Layout, Step
from oomless.launch.isolation.trees import copy_tree, remove_tree

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")


class Redirect:
    name = "redirect"
    phrase = "writes redirected under a seccomp filter"

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        # Shared memory must stay in RAM, and count against the real /dev/shm.
        self._shm = Path(tempfile.mkdtemp(prefix=".oomless-", dir=SHM)).resolve() if os.access(SHM, os.W_OK) else None
        if self._shm and layout.base and (layout.base / "shm").is_dir():
            copy_tree(layout.base / "shm", self._shm)

    def settings(self) -> list[tuple[str, str]]:
        entries = [("zone", "/"), ("store", str(self._layout.files))]
        if self._shm:
            entries += [("zone", str(self._shm.parent)), ("store", str(self._shm))]
        return entries + [("writable", str(path)) for path in self._layout.writable]

    def steps(self) -> list[Step]:
        stores = [self._layout.files, *filter(None, [self._shm])]
        allowed = [*stores, *self._layout.writable, "/proc", *(f"/dev/{name}" for name in _DEVICES)]
        return [*(["allow-writes", str(path)] for path in allowed), ["landlock"], ["watch-files"]]

    def shm_files(self) -> Path | None:
        return self._shm

    def close(self) -> None:
        if self._shm:
            remove_tree(self._shm)
