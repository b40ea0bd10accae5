"""Creates and reads the file in which a job's processes account for each card. native/core/ledger.h has the layout."""

from __future__ import annotations

import fcntl
import os
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .cards import MAX_CARDS, Card

_HEADER = struct.Struct("IIII")  # cards, holdings, the bell, padding
_CARD = struct.Struct("64sQQQQii")  # name, capacity, context, peak used, peak overhead, capability, multiprocessors
_HOLDING = struct.Struct("iiQQQ")  # pid, card, and the bytes of its context, libraries and allocator
_FLOCK = struct.Struct("hhqqi4x")
_HOLDINGS_OFFSET = _HEADER.size + MAX_CARDS * _CARD.size
_MAX_HOLDINGS = 16384


@dataclass(frozen=True)
class ProcessUsage:
    pid: int
    context_bytes: int
    library_bytes: int
    allocator_bytes: int


@dataclass(frozen=True)
class CardUsage:
    index: int
    capacity_bytes: int
    used_bytes: int
    peak_used_bytes: int
    peak_overhead_bytes: int  # the most that contexts and library buffers took at once
    processes: list[ProcessUsage]


def create_ledger(path: Path, cards: Sequence[Card]) -> None:
    with path.open("wb") as file:
        file.write(_HEADER.pack(len(cards), 0, 0, 0))
        for card in cards:
            major, minor = card.compute_capability
            sizes = (card.capacity_bytes, card.context_bytes, 0, 0)
            file.write(_CARD.pack(card.label.encode()[:63], *sizes, 10 * major + minor, card.multiprocessors))
        file.truncate(_HOLDINGS_OFFSET + _MAX_HOLDINGS * _HOLDING.size)


def read_ledger(path: Path) -> list[CardUsage]:
    with path.open("rb", buffering=0) as file:
        card_count, holding_count, *_ = _HEADER.unpack(file.read(_HEADER.size))
        holders = _live_holdings(file.fileno(), holding_count)
        cards = file.read(card_count * _CARD.size)
    usage = []
    for index, (_, capacity, _, peak_used, peak_overhead, *_) in enumerate(_CARD.iter_unpack(cards)):
        used = sum(held.context_bytes + held.library_bytes + held.allocator_bytes for held in holders[index])
        usage.append(CardUsage(index, capacity, used, peak_used, peak_overhead, holders[index]))
    return usage


def _live_holdings(descriptor: int, count: int) -> defaultdict[int, list[ProcessUsage]]:
    holders = defaultdict(list)
    holdings = os.pread(descriptor, count * _HOLDING.size, _HOLDINGS_OFFSET)
    for slot, (pid, card, *sizes) in enumerate(_HOLDING.iter_unpack(holdings)):
        if pid and _is_locked(descriptor, _HOLDINGS_OFFSET + slot * _HOLDING.size):
            holders[card].append(ProcessUsage(pid, *sizes))
    return holders


def _is_locked(descriptor: int, offset: int) -> bool:
    answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0))
    return _FLOCK.unpack(answer)[0] != fcntl.F_UNLCK
