"""Tells the encoding of a text file that a user hands in."""

from __future__ import annotations

import charset_normalizer

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_SAMPLE = 4096  # bytes


def encoding_of(start: bytes) -> str:
    """The codec for a file that starts so: UTF-16 or UTF-32 as Windows' tools save them, and otherwise UTF-8.

    All that oomless looks for in a file is in ASCII, so UTF-8 serves for the encodings that extend that.
    """
    best = charset_normalizer.from_bytes(start[:_SAMPLE], cp_isolation=_UNICODE).best()
    return best.encoding if best and best.encoding != "utf_8" else "utf-8-sig"
