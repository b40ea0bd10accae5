"""Rehearses a command, and then the one that resumes it, in as many attempts as each needs."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..diagnose.attempts import is_inconclusive, next_skip_mode, was_stopped_by_user
from ..diagnose.fake_ranks import needs_all_ranks
from ..diagnose.records import diagnose
from ..probe.channel import EventFile
from ..probe.events.job import JobStopped, RetryTimedOut
from ..probe.settings import SkipMode
from ..record import layout
from ..record.folder import clear_record, mark_as_record
from ..record.model import Record
from ..record.reader import read_record
from .attempt import Attempt
from .config import RehearsalConfig
from .progress import ProgressMonitor, Status
from .sandbox import remove_tree
from .variants import variants_of

_TITLES = {
    "roomy": "Finding what the whole job needs",
    "largest": "Rehearsing the largest sizes",
    "smallest": "Rehearsing the smallest sizes",
    "expandable": "Rehearsing with expandable segments",
    "tighter": "Rehearsing with a little less room",
}


def run_attempts(rehearsal: RehearsalConfig, folder: Path, progress: ProgressMonitor) -> None:
    """Replace any record in `folder`. KeyboardInterrupt ends the job, and is recorded."""
    mark_as_record(folder)
    with _scratch_folder() as scratch:
        kept = scratch / "checkpoint" if rehearsal.then else None
        record = _rehearse_with_variants(rehearsal, folder, scratch, progress, keep_in=kept)
        if rehearsal.then and not was_stopped_by_user(record):
            second = dataclasses.replace(rehearsal, command=rehearsal.then)
            _rehearse_with_variants(second, _new_record(folder / layout.THEN), scratch, progress, start_from=kept)


def _new_record(folder: Path) -> Path:
    folder.mkdir(parents=True)
    mark_as_record(folder)
    return folder


def _rehearse_with_variants(
    rehearsal: RehearsalConfig,
    folder: Path,
    scratch: Path,
    progress: ProgressMonitor,
    keep_in: Path | None = None,
    start_from: Path | None = None,
) -> Record:
    """Rehearse a command, and again in each way that its answer still depends on."""
    progress.title = Status().title
    if rehearsal.shared_folder is None:  # a second rehearsal need not search the data again
        rehearsal = dataclasses.replace(rehearsal, shared_folder=Path(tempfile.mkdtemp(dir=scratch)))
    record = _rehearse_command(rehearsal, folder, scratch, progress, keep_in, start_from)
    for name, variant in variants_of(rehearsal, record):
        if not was_stopped_by_user(record):
            progress.title = _TITLES[name]
            progress.failure = diagnose(record).headline if name == "roomy" else progress.failure
            own = _new_record(folder / layout.VARIANTS / name)
            record.variants[name] = _rehearse_command(variant, own, scratch, progress, None, start_from)
    return record


def _rehearse_command(
    rehearsal: RehearsalConfig,
    folder: Path,
    scratch: Path,
    progress: ProgressMonitor,
    keep_in: Path | None,
    start_from: Path | None,
) -> Record:
    """Try again with fewer cuts while those may have crashed the job, or kept it from some of its work."""
    skip_mode: SkipMode | None = "none" if rehearsal.full else "all"
    results = [folder / layout.NODES, folder / layout.OUTPUT, *filter(None, [keep_in])]
    with _scratch_folder(scratch) as first:
        while skip_mode:
            clear_record(folder)
            if keep_in and keep_in.exists():
                remove_tree(keep_in)
            with _scratch_folder(scratch) as own:
                Attempt(rehearsal, skip_mode, folder, own, progress).run(keep_in, start_from)
            record = read_record(folder)
            if not rehearsal.all_ranks and needs_all_ranks(record):
                rehearsal = dataclasses.replace(rehearsal, all_ranks=True)
                continue
            if skip_mode != "all" and not rehearsal.full and is_inconclusive(record):
                return _return_to_first(first, results, folder, was_stopped_by_user(record))
            was_first, skip_mode = skip_mode == "all", next_skip_mode(record, skip_mode)
            if skip_mode and was_first:
                for path in filter(Path.exists, results):
                    shutil.move(path, first / path.name)
    return record


def _return_to_first(first: Path, results: list[Path], folder: Path, is_interrupted: bool) -> Record:
    """Restore the first attempt, which went through the whole job where the later one only began it."""
    clear_record(folder)
    for path in results:
        if path.exists():
            remove_tree(path)
        if (first / path.name).exists():
            shutil.move(first / path.name, path)
    for node in (folder / layout.NODES).iterdir():
        with contextlib.closing(EventFile(str(node))) as events:
            events.emit(RetryTimedOut())
            if is_interrupted:
                events.emit(JobStopped("interrupt"))
    return read_record(folder)


@contextlib.contextmanager
def _scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="oomless-", dir=parent))
    try:
        yield folder
    finally:
        remove_tree(folder)
