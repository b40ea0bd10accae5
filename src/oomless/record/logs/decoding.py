"""From a log's bytes to the text that is worth parsing."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ...errors import UserError
from ...sizes import MIB
from ..inputs import Input
from ..text import encoding_of
from .skim import skim

LARGEST_NOTEBOOK = 16 * MIB  # a larger one is read as a plain log, in constant memory

_ARCHIVES = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")
_NOT_IN_TEXT = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_BINARY_SHARE = 0.03  # random bytes have 9%
_NOTEBOOK = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(cells|nbformat|metadata)"')


def read_text(source: Input) -> str:
    chunks = _in_utf8(source)
    if _NOTEBOOK.match(source.head):
        chunks = _notebook_outputs(chunks)
    data = skim(chunks).replace(b"\0", b"")
    if source.head.startswith(_ARCHIVES) or len(_NOT_IN_TEXT.findall(data)) > _BINARY_SHARE * len(data) + 2:
        raise _binary(source)
    # Bytes of other encodings are replaced. That loses nothing, since every pattern is in ASCII.
    text = data.decode("utf-8-sig", "replace")
    if not text.strip():
        raise UserError(f"{source.name} holds no output.", "Capture a job's output with `COMMAND > job.log 2>&1`.")
    return text


def _in_utf8(source: Input) -> Iterator[bytes]:
    encoding = encoding_of(source.head)
    if encoding != "utf-8-sig":
        return (text.encode() for text in codecs.iterdecode(source.chunks(), encoding, "replace"))
    if len(_NOT_IN_TEXT.findall(source.head)) > _BINARY_SHARE * len(source.head) + 2:
        raise _binary(source)  # at once, without reading all of a checkpoint
    return source.chunks()


def _binary(source: Input) -> UserError:
    return UserError(
        f"{source.name} is a binary file, and neither a log nor a PyTorch memory snapshot.",
        "Give the job's output as text. Unpack it first if it is an archive other than gzip, bzip2 or xz.",
    )


def _notebook_outputs(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield only what a notebook's cells printed: their source may well mention running out of memory."""
    data = b""
    for chunk in chunks:
        data += chunk
        if len(data) > LARGEST_NOTEBOOK:
            return chain([data], chunks)
    try:
        outputs = [output for cell in json.loads(data)["cells"] for output in cell.get("outputs", [])]
        return iter(["\n".join(map(_printed, outputs)).encode(errors="replace")])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return iter([data])


def _printed(output: dict[str, Any]) -> str:
    if output.get("output_type") == "error":
        return "\n".join(output.get("traceback") or [f"{output['ename']}: {output['evalue']}"])
    return "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
