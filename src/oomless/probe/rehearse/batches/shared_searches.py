"""Lets the rehearsals of one job search each dataset once."""

from __future__ import annotations

import collections
import contextlib
import fcntl
import hashlib
import os
import pickle
from typing import Callable, TypeVar

from .. import budget

Found = TypeVar("Found")

_asked: collections.Counter[str] = collections.Counter()


def once(topic: object, search: Callable[[], Found | None], is_whole: Callable[[Found], bool]) -> Found | None:
    """What another rehearsal found when it came to this topic as often, or else the result of `search`.

    One that is searching now is waited for. Only the job's own processes write or read these files.
    """
    folder, name = budget.settings.shared_folder, repr((topic, os.environ.get("RANK"), os.environ.get("WORLD_SIZE")))
    _asked[name] += 1
    if folder is None:
        return search()
    path = os.path.join(folder, f"{hashlib.sha256(name.encode()).hexdigest()}-{_asked[name]}")
    with open(path, "a+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        file.seek(0)
        with contextlib.suppress(Exception):  # there is none yet, or its writer was killed
            return pickle.load(file)
        found = search()
        if found is not None and is_whole(found):
            file.truncate(0)
            pickle.dump(found, file)
        return found
