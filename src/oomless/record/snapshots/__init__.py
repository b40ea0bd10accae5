"""Reads the memory snapshots that PyTorch writes, in every format since 1.4, without running anything in them."""

from __future__ import annotations

import contextlib
import gc

from ...errors import UserError
from ...host_memory import available_ram
from ...sizes import MIB, format_size
from ..inputs import Input
from .devices import Device, read_devices
from .unpickle import NotPlainData, unpickle

LARGEST = 512 * MIB
_RAM_PER_BYTE = 12
_HOW = "Write one with torch.cuda.memory._dump_snapshot(PATH), after torch.cuda.memory._record_memory_history()."


def is_snapshot(source: Input) -> bool:
    """Whether the input is a pickle.

    Pickles start with their protocol. The oldest protocols do not, and are known by the file's name.
    """
    protocols = tuple(bytes([0x80, number]) for number in range(2, 6))
    return source.head.startswith(protocols) or source.name.lower().endswith((".pickle", ".pkl"))


def read_snapshot(source: Input) -> list[Device]:
    with contextlib.suppress(MemoryError):  # leaving this frees what was read
        return _devices(_whole(source), source)
    raise _too_large(source, "it did not fit in the RAM that is free")


def _too_large(source: Input, reason: str) -> UserError:
    return UserError(
        f"{source.name} is too large: {reason}.",
        "Read it where more RAM is free, or record less history with "
        "_record_memory_history(max_entries=100_000, stacks='python').",
    )


def _devices(data: bytes, source: Input) -> list[Device]:
    was_collecting = gc.isenabled()
    gc.disable()  # the collector would walk millions of new objects again and again
    try:
        devices = read_devices(_unpickled(data, source.name))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f"{source.name} is a pickle, but not of a PyTorch memory snapshot.", _HOW) from error
    finally:
        if was_collecting:
            gc.enable()
    if not devices:
        raise UserError(f"{source.name} is a snapshot with no GPU memory in it.", "Dump it after the job used the GPU.")
    return devices


def _whole(source: Input) -> bytes:
    chunks, size, available = [], 0, available_ram()
    for chunk in source.chunks():
        chunks.append(chunk)
        size += len(chunk)
        if max(size, source.size) > LARGEST:
            raise _too_large(source, f"the limit for a snapshot is {format_size(LARGEST)}")
        if (needed := max(size, source.size) * _RAM_PER_BYTE) > available:
            raise _too_large(
                source, f"it takes about {format_size(needed)} of RAM, and {format_size(available)} is free"
            )
    source.require_whole()
    return b"".join(chunks)


def _unpickled(data: bytes, name: str) -> object:
    try:
        return unpickle(data)
    except NotPlainData:
        raise UserError(
            f"{name} is a pickle that asks for Python classes or functions, which no memory snapshot does. "
            "oomless refused it and ran none of it.",
            _HOW,
        ) from None
    except ValueError as error:
        raise UserError(f"{name} is truncated or damaged, or is not a snapshot.", _HOW) from error
