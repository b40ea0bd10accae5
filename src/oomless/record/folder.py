"""Makes the folder that a record is written to."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from ..errors import UserError
from ..probe.events.base import FORMAT
from . import layout

_OWN_REPORT = re.compile(
    rb'\{\s*"schema": \d+,.*"(?:verdict|headline)":|\s*<!DOCTYPE html>.*<title>oomless: ', re.DOTALL
)


def new_record_folder(out: Path | None) -> Path:
    """`out`, or a new folder under the user's state directory. It exists afterwards."""
    folder = out or platformdirs.user_state_path("oomless")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if out is None:
            return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=folder))
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}.", "Choose another folder with --out.") from None
    return folder.absolute()


def check_is_free(folder: Path) -> None:
    """Refuses a folder in which a file of the user's has a name that a record needs."""
    marker = folder / layout.MARKER
    names = (layout.MARKER, layout.NODES, layout.THEN, layout.VARIANTS, layout.COMPARED, layout.OUTPUT)
    taken = [name for name in names if (folder / name).exists()]
    if taken and not (marker.is_file() and b'"oomless"' in marker.read_bytes()[:200]):
        raise UserError(
            f"{folder / taken[0]} exists, and oomless did not write it.", "Choose another folder with --out."
        )


def mark_as_record(folder: Path) -> None:
    check_is_free(folder)
    draft = folder / f".{layout.MARKER}.{os.urandom(6).hex()}"
    draft.write_text(json.dumps({"written_by": "oomless", "format": FORMAT}) + "\n")
    draft.replace(folder / layout.MARKER)


def clear_record(folder: Path) -> None:
    """Remove what an earlier job left in a folder that is marked as a record."""
    shutil.rmtree(folder / layout.NODES, ignore_errors=True)
    clear_all_but_nodes(folder)


def clear_all_but_nodes(folder: Path) -> None:
    for name in (layout.THEN, layout.VARIANTS, layout.COMPARED):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / layout.OUTPUT).unlink(missing_ok=True)
    for name in layout.REPORTS:
        for path in (folder / name, folder / layout.SPARE_REPORT.format(name)):
            if not is_users_report(path):
                path.unlink(missing_ok=True)


def is_users_report(path: Path) -> bool:
    """Whether something that oomless did not write has a report's name."""
    try:
        with path.open("rb") as file:
            return not _OWN_REPORT.match(file.read(1000))
    except OSError:
        return os.path.lexists(path)


def spare_folder(folder: Path) -> Path:
    """A new folder inside one that another job is using."""
    return new_record_folder(folder / f"also-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}")


def claim(folder: Path, stack: contextlib.ExitStack, shared: bool = False) -> bool:
    """Keep other jobs of this machine out of a folder until `stack` is closed. False if one is in it already."""
    import fcntl

    try:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:  # not every file system has locks
        return not isinstance(error, BlockingIOError)
    return True


@contextlib.contextmanager
def own_record_folder(out: Path | None) -> Iterator[Path]:
    """A folder for a rehearsal's record: `out`, or a new one inside it while another job is using that."""
    folder = new_record_folder(out)
    with contextlib.ExitStack() as stack:
        yield folder if claim(folder, stack) else spare_folder(folder)
