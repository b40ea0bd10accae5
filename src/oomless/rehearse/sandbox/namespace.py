"""Plans a mount namespace in which overlays cover every file system."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .layout import HARMLESS_DEVICES, SHM, SandboxLayout, Step

_ROOT = Path("/")
_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))
_LOCAL_KINDS = ("ext4", "ext3", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "ramfs", "overlay", "squashfs", "erofs", "nsfs")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_CAP_SYS_ADMIN = 21
_LARGEST_COPY = 1 << 20


@dataclass(frozen=True)
class Mount:
    kind: str
    read_only: bool


def read_mounts() -> dict[Path, Mount]:
    """The topmost mount at each mount point, parents first."""
    mounts = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), fields[4])
        kind = fields[fields.index(b"-") + 1].decode()
        mounts[Path(os.fsdecode(point))] = Mount(kind, b"ro" in fields[5].split(b","))
    return dict(sorted(mounts.items()))


def is_privileged() -> bool:
    """Whether this process may mount without a user namespace."""
    capabilities = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text(errors="replace"))
    if not capabilities or not int(capabilities[1], 16) >> _CAP_SYS_ADMIN & 1:
        return False
    users = Path("/proc/self/uid_map")
    return not users.exists() or users.read_text().split() == ["0", "0", "4294967295"]


def overlays_are_faithful() -> bool:
    """Whether overlays would behave like the real file systems. docs/isolation.md lists where they do not."""
    mounts = {point: mount for point, mount in read_mounts().items() if not _is_kernels(point)}
    if not is_privileged() or any(mount.kind not in _LOCAL_KINDS for mount in mounts.values()):
        return False
    return all(mount.read_only or point.is_dir() for point, mount in mounts.items() if Path.cwd() in point.parents)


def _is_kernels(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _KERNEL_FOLDERS)


class Namespace:
    name = "namespace"
    phrase = "overlays in a mount namespace"

    def __init__(self, layout: SandboxLayout) -> None:
        self._layout = layout
        self._privileged = is_privileged()
        self._mounts = read_mounts()
        self._view = layout.private / "view"
        self._landmarks = [Path.cwd(), Path(tempfile.gettempdir()).resolve(), Path("/var/tmp"), *layout.writable]
        self._landmarks.append(Path(os.path.expanduser("~")).resolve())
        self._view.mkdir()

    def settings(self) -> list[tuple[str, str]]:
        return []

    def steps(self) -> list[Step]:
        steps = [["unshare-mounts"]] if self._privileged else [["unshare-user"], ["unshare-mounts"]]
        steps += self._cover_mounts() if self._privileged else self._cover_root()
        steps += self._kernel_folders() + self._devices() + self._shared_memory()
        steps += [["bind", str(path), self._inside(path)] for path in self._layout.writable]
        steps.append(["tmpfs", self._inside(self._layout.private), "size=4k,mode=555"])
        return [*steps, ["pivot", str(self._view), os.getcwd()]]

    def shm_files(self) -> None:
        return None

    def _inside(self, path: Path) -> str:
        return str(self._view / path.relative_to(_ROOT))

    def _read_only(self, path: Path) -> list[Step]:
        return [["bind-read-only", str(path), self._inside(path)]]

    def _cover_mounts(self) -> list[Step]:
        steps = self._overlay(_ROOT)
        for point, mount in self._mounts.items():
            if point != _ROOT and not _is_kernels(point) and mount.kind != "autofs":
                steps += self._cover(point)
        return steps

    def _cover(self, path: Path) -> list[Step]:
        mount = self._mounts.get(path)
        if (mount and mount.read_only) or not os.path.isdir(path):
            return self._read_only(path)
        return self._overlay(path)

    def _overlay(self, path: Path) -> list[Step]:
        upper = self._layout.files / hashlib.sha256(bytes(path)).hexdigest()[:16]
        if not upper.exists():
            self._mirror(path, upper)
            if not self._privileged:
                self._mirror_landmarks(path, upper)
        work = tempfile.mkdtemp(prefix="work", dir=self._layout.private)
        options = "redirect_dir=on,metacopy=on,index=off" if self._privileged else "userxattr"
        # Elsewhere, a file system that overlay refuses is left read-only.
        vital = path == _ROOT or Path.cwd().is_relative_to(path)
        return [["overlay" if vital else "try-overlay", str(path), str(upper), work, self._inside(path), options]]

    def _mirror(self, folder: Path, copy: Path) -> None:
        copy.mkdir(exist_ok=True)
        with suppress(OSError):
            status = folder.stat()
            copy.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
            os.chown(copy, status.st_uid if self._privileged else -1, status.st_gid if self._privileged else -1)

    def _mirror_landmarks(self, path: Path, upper: Path) -> None:
        """Make the likely folders in the upper layer.

        In a user namespace overlay cannot copy up others' folders, such as /home.
        """
        for landmark in self._landmarks:
            for folder in [*reversed(landmark.parents), landmark]:
                if path in folder.parents and os.path.isdir(folder):
                    self._mirror(folder, upper / folder.relative_to(path))

    def _cover_root(self) -> list[Step]:
        """The steps that put overlays over the root.

        In a user namespace overlay refuses a folder with mounts below it, so those folders are rebuilt.
        """
        skeleton = self._layout.files / "skeleton"
        spine = {parent for point in self._mounts for parent in point.parents} | {_ROOT}
        return [["bind", str(skeleton), str(self._view)], *self._rebuild(_ROOT, skeleton, spine, skeleton.exists())]

    def _rebuild(self, folder: Path, copy: Path, spine: set[Path], built: bool) -> list[Step]:
        if not built:
            self._mirror(folder, copy)
        steps = []
        for path in self._children(folder):
            twin = copy / path.name
            if path in spine and not _is_kernels(path):
                steps += self._rebuild(path, twin, spine, built)
            elif os.path.isdir(path) and not os.path.islink(path):
                twin.mkdir(parents=True, exist_ok=True)
                steps += [] if _is_kernels(path) else self._cover(path)
            elif not self._is_small(path):
                twin.touch()
                steps += self._read_only(path)
            elif not built:
                shutil.copy2(path, twin, follow_symlinks=False)
        return steps

    def _children(self, folder: Path) -> list[Path]:
        try:
            return [path for path in folder.iterdir() if os.path.lexists(path)]
        except OSError:  # it may still be searchable, as /home often is
            known = (path for path in [*self._mounts, *self._landmarks] if folder in path.parents)
            return sorted(filter(os.path.lexists, {folder / path.relative_to(folder).parts[0] for path in known}))

    @staticmethod
    def _is_small(path: Path) -> bool:
        return path.is_symlink() or (
            path.is_file() and path.stat().st_size <= _LARGEST_COPY and os.access(path, os.R_OK)
        )

    def _kernel_folders(self) -> list[Step]:
        proc, sys, _ = _KERNEL_FOLDERS
        steps = [["bind-tree", str(path), self._inside(path)] for path in (proc, sys) if path.is_dir()]
        steps += [["read-only", self._inside(point)] for point in self._mounts if point.is_relative_to(sys)]
        for path in filter(os.path.exists, (proc / "sys", proc / "sysrq-trigger")):
            steps += [["bind-tree", str(path), self._inside(path)], ["read-only", self._inside(path)]]
        return steps

    def _devices(self) -> list[Step]:
        """A /dev of harmless devices only: no GPU and no disk."""
        dev = Path(tempfile.mkdtemp(prefix="dev", dir=self._layout.private))
        dev.chmod(0o755)
        for name, target in _DEVICE_LINKS.items():
            (dev / name).symlink_to(target)
        for name in ("pts", "shm"):
            (dev / name).mkdir()
        steps = [["bind-read-only", str(dev), self._inside(Path("/dev"))]]
        for device in filter(os.path.exists, (Path("/dev", name) for name in HARMLESS_DEVICES)):
            (dev / device.name).touch()
            steps += self._read_only(device)  # a device stays writable, and its mode does not
        return [*steps, ["terminals", self._inside(Path("/dev/pts"))]]

    def _shared_memory(self) -> list[Step]:
        """The user's /dev/shm, with the job's changes in a private tmpfs of the same size."""
        if not SHM.is_dir():
            return []
        holder = tempfile.mkdtemp(prefix="shm", dir=self._layout.private)
        size = shutil.disk_usage(SHM).total
        options = "redirect_dir=on,index=off" if self._privileged else "userxattr"
        return [
            ["shared-memory", holder, f"size={size},mode=700"],
            ["try-overlay", str(SHM), f"{holder}/upper", f"{holder}/work", self._inside(SHM), options],
        ]
