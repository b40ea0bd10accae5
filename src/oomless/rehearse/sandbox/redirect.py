"""Plans isolation without namespaces: the job may write nothing itself, and the supervisor writes to a shadow."""

from __future__ import annotations

import fcntl
import os
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from .layout import HARMLESS_DEVICES, SHM, SandboxLayout, Step
from .trees import copy_tree, remove_tree

_SHM_PREFIX = ".oomless-"
_SECONDS_TO_LOCK = 60


class Redirect:
    name = "redirect"
    phrase = "writes redirected under a seccomp filter"

    def __init__(self, layout: SandboxLayout, cleanup: ExitStack) -> None:
        self._layout = layout
        # Shared memory must stay in RAM, and count against the real /dev/shm.
        self._shm = _claim_shm_store(cleanup) if os.access(SHM, os.W_OK) else None
        self._stores = [layout.files, *filter(None, [self._shm])]
        if self._shm and layout.base and (layout.base / "shm").is_dir():
            copy_tree(layout.base / "shm", self._shm)
        for store in self._stores:
            for link in store.glob("identity-*"):  # they are named after inodes, which a copy does not keep
                link.unlink()

    def settings(self) -> list[tuple[str, str]]:
        entries = [("zone", "/"), ("store", str(self._layout.files))]
        if self._shm:
            entries += [("zone", str(self._shm.parent)), ("store", str(self._shm))]
        return entries + [("writable", str(path)) for path in self._layout.writable]

    def steps(self) -> list[Step]:
        devices = (f"/dev/{name}" for name in (*HARMLESS_DEVICES, "ptmx", "pts"))
        allowed = [*self._stores, *self._layout.writable, "/proc", *devices]
        return [*(["allow-writes", str(path)] for path in allowed), ["landlock"], ["watch-files"]]

    def shm_files(self) -> Path | None:
        return self._shm


def _claim_shm_store(cleanup: ExitStack) -> Path:
    """Makes a folder in /dev/shm, locked while in use. One that a killed rehearsal left holds RAM, so it is removed."""
    for old in SHM.glob(f"{_SHM_PREFIX}*"):
        with suppress(OSError), ExitStack() as held:
            status = old.lstat()
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _SECONDS_TO_LOCK:
                _lock(old, held)
                remove_tree(old)
    store = Path(tempfile.mkdtemp(prefix=_SHM_PREFIX, dir=SHM)).resolve()
    _lock(store, cleanup)
    cleanup.callback(remove_tree, store)
    return store


def _lock(folder: Path, held: ExitStack) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
