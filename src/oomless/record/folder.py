"""Makes the folder that a record is written to."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import platformdirs

from ..errors import UserError
from ..probe.events.base import FORMAT
from . import layout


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
    draft = folder / f".{layout.MARKER}.{os.uname().nodename}.{os.getpid()}"
    draft.write_text(json.dumps({"written_by": "oomless", "format": FORMAT}) + "\n")
    draft.replace(folder / layout.MARKER)


def clear_record(folder: Path) -> None:
    """Remove what an earlier job left in a folder that is marked as a record."""
    for name in (layout.NODES, layout.THEN, layout.VARIANTS, layout.COMPARED):
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in (layout.OUTPUT, *layout.REPORTS):
        (folder / name).unlink(missing_ok=True)
