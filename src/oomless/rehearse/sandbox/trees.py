"""Measures, copies and removes folders that a job wrote, whatever modes and special files it left there."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DEEPEST_PATH = 2048  # well short of PATH_MAX, past which a path cannot be named


def tree_bytes(path: Path) -> int:
    """Disk space under `path`. The job may be changing the tree meanwhile."""
    total = 0
    pending = [str(path)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    continue
                with suppress(OSError):
                    total += entry.stat().st_blocks * 512
                    if entry.is_dir():
                        pending.append(entry.path)
    return total


def remove_tree(path: Path) -> None:
    """Removes `path` and all below it, following no link. It need not exist."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    folders = [str(path)]
    for folder in folders:
        os.chmod(folder, stat.S_IRWXU)
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
            elif len(os.fsencode(entry.path)) < _DEEPEST_PATH:
                folders.append(entry.path)
            else:
                os.chmod(entry.path, stat.S_IRWXU)
                folders.append(tempfile.mkdtemp(dir=path))
                os.rename(entry.path, folders[-1])
    for folder in reversed(folders):
        os.rmdir(folder)


def copy_tree(source: Path, target: Path) -> None:
    """Copies with owners, times, hard links, whiteouts and extended attributes, which an overlay's state needs."""
    _copy(str(source), str(target), {})


def _copy(source: str, target: str, copies: dict[int, str]) -> None:
    status = os.lstat(source)
    if status.st_ino in copies:
        with suppress(OSError):  # this file system may allow fewer links to a file
            os.link(copies[status.st_ino], target, follow_symlinks=False)
            return
    with _readable(source, status):
        if stat.S_ISDIR(status.st_mode):
            os.makedirs(target, exist_ok=True)
            for name in os.listdir(source):
                with suppress(FileNotFoundError):
                    _copy(os.path.join(source, name), os.path.join(target, name), copies)
        else:
            _copy_entry(source, target, status)
            if status.st_nlink > 1:
                copies[status.st_ino] = target
        with suppress(OSError):
            os.chown(target, status.st_uid, status.st_gid, follow_symlinks=False)
        shutil.copystat(source, target, follow_symlinks=False)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(target, stat.S_IMODE(status.st_mode))


def _copy_entry(source: str, target: str, status: os.stat_result) -> None:
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
    elif not stat.S_ISREG(status.st_mode):
        os.mknod(target, status.st_mode, status.st_rdev)
    else:
        with open(source, "rb", buffering=0) as reader, open(target, "wb", buffering=0) as writer:
            _copy_data(reader.fileno(), writer.fileno())
            writer.truncate(status.st_size)


def _copy_data(source: int, target: int) -> None:
    """Copy a file's data. It keeps holes, and shares blocks where the file system can."""
    position = 0
    while True:
        try:
            position = os.lseek(source, position, os.SEEK_DATA)
        except OSError:  # only a hole is left
            return
        length = os.lseek(source, position, os.SEEK_HOLE) - position
        os.lseek(target, position, os.SEEK_SET)
        try:
            copied = os.copy_file_range(source, target, length, position)
        except (OSError, AttributeError):  # between file systems, or on a Python built without it
            copied = os.sendfile(target, source, position, length)
        if not copied:
            return
        position += copied


@contextmanager
def _readable(path: str, status: os.stat_result) -> Iterator[None]:
    needed = stat.S_IRUSR | (stat.S_IXUSR if stat.S_ISDIR(status.st_mode) else 0)
    if status.st_mode & needed == needed or not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
        yield
        return
    os.chmod(path, stat.S_IMODE(status.st_mode) | needed)
    try:
        yield
    finally:
        os.chmod(path, stat.S_IMODE(status.st_mode))
