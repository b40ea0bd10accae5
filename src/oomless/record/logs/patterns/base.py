"""What is known about one kind of message."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

# What a message proves. An echo is what other processes say after the real failure.
Weight = Literal["proof", "likely", "possible", "echo", "warning", "remark"]

_NOT_LITERAL = re.compile(r"\\.|\[(?:\\.|[^\]])*\]")
_GROUP = re.compile(r"\([^()]*\)")
_OPTIONAL = re.compile(r".(?:[?*]|\{[\d,]*\})")


@dataclass(frozen=True)
class ErrorPattern:
    """`regex` is matched against squashed text: lower case, with no spaces, quotes or line breaks.

    So a message is found however it was wrapped, and the spaces in a pattern are only for reading.
    """

    name: str
    kind: str
    weight: Weight
    regex: str
    meaning: str = ""
    under: str = ""  # a pattern that the traceback must hold
    after: str = ""  # one that the squashed text shortly before the message must hold
    on_line: str = ""  # one that the message's line must hold, in lower case
    outside: bool = False  # printed by a launcher, the system or a watchdog, so a traceback above it is not its own
    whole_line: bool = False  # matched against each line as it stands, for words too short to find in squashed text
    event: str = ""  # what happened, for the headline, where the kind does not say it

    def may_be_in(self, squashed: str) -> bool:
        """A test that is many times quicker than compiling the pattern and searching for it."""
        return any(word in squashed for word in self._words)

    @cached_property
    def _words(self) -> list[str]:
        """For each alternative, the longest word that it cannot match without."""
        bare, groups = _NOT_LITERAL.sub(".", self.regex.replace(" ", "").lower()), 1
        while groups:
            bare, groups = _GROUP.subn(".", bare)
        return [max(re.split(r"[^a-z\d_]", part), key=len) for part in _OPTIONAL.sub(".", bare).split("|")]
