"""A stack frame from a log or a snapshot, which may have been written on any system."""

from __future__ import annotations

import re
from typing import NamedTuple

_NOT_THE_USERS = re.compile(
    r"(site|dist)-packages/|/lib(64)?/(python[\d.]*|multiprocessing|concurrent|asyncio)/|/python[\d.]*/lib/|\.egg/"
    r"|/(threading|queue|runpy|selectors|contextlib|subprocess)\.py$|(^|/)torch/|/bin/[\w-]+$"
    r"|torchinductor_|/c[a-z2-7]{51}\.py$"  # what torch.compile generates
    r"|/oomless/probe/|^<(?!ipython-input|stdin)|^\?*$",
    re.IGNORECASE,
)


class ExternalFrame(NamedTuple):
    file: str
    line: int
    function: str = ""
    source: str | None = None

    @property
    def path(self) -> str:
        """The file with forward slashes."""
        return self.file.replace("\\", "/")

    @property
    def is_users(self) -> bool:
        return not _NOT_THE_USERS.search(self.path)


def users_frame(frames: tuple[ExternalFrame, ...]) -> ExternalFrame | None:
    """The innermost frame in the user's own code, of frames that are listed outermost first."""
    return next((frame for frame in reversed(frames) if frame.is_users), None)
