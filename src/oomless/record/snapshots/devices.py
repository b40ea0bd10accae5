"""Each device's history, worked out backwards from its state at the dump.

A trace may begin late or have lost its oldest events, so only its end is known to be whole.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ..frames import ExternalFrame

Stack = tuple[ExternalFrame, ...]  # outermost first

_BLOCK = 512  # the allocator rounds every request up to this
_SEGMENT_EVENTS = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_LEFT_OUT = re.compile(r"\.(c|cc|cpp|cu|cuh|h|hpp|S|so[\d.]*)$|^\?*$|^<(invalid|unwind)|/oomless/probe/")
# The backward pass runs in a thread that has only native frames. This stands for them.
_BACKWARD = ExternalFrame("", 0, "backward")


@dataclass(slots=True)
class Allocation:
    """Alive after event `born` and until event `died`. It is born at -1 if it is older than the trace."""

    size: int
    stack: Stack
    died: int
    born: int = -1


@dataclass
class TracedOom:
    event: int
    requested: int
    free: int | None
    stack: Stack


@dataclass
class Device:
    index: int
    allocations: list[Allocation] = field(default_factory=list)
    reserved: list[int] = field(default_factory=list)  # before the first event, then after each
    times: list[int | None] = field(default_factory=list)  # of each event, in microseconds
    ooms: list[TracedOom] = field(default_factory=list)
    # At the dump:
    releasable: int = 0  # in segments that hold nothing, and in expandable ones
    holes: list[int] = field(default_factory=list)  # the free blocks of segments that hold something
    is_expandable: bool = False


def read_devices(snapshot: Any) -> list[Device]:
    """Read each device's memory from a snapshot.

    Raises LookupError, TypeError, AttributeError or ValueError if this is no snapshot.
    """
    if isinstance(snapshot, list):  # torch.cuda.memory_snapshot()
        snapshot = {"segments": snapshot}
    reader = _SnapshotParser()
    segments = defaultdict(list)
    for segment in reader.once(snapshot["segments"]):
        segments[_count(segment.get("device", 0))].append(segment)
    traces = {index: trace for index, trace in enumerate(reader.once(snapshot.get("device_traces", []))) if trace}
    return [reader.device(index, segments[index], traces.get(index, [])) for index in sorted({*segments, *traces})]


def _count(value: Any) -> int:
    if not isinstance(value, int) or not 0 <= value < 1 << 64:
        raise ValueError("not a count")
    return value


class _SnapshotParser:
    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._frames: dict[int, ExternalFrame | None] = {}
        self._stacks: dict[int, Stack] = {}
        self._distinct: dict[Stack, Stack] = {}

    def once(self, items: Any) -> list[Any]:
        """Accept a list only once. A small pickle could name one long list millions of times."""
        if not isinstance(items, list) or (items and id(items) in self._seen):
            raise ValueError("not a list of its own")
        self._seen.add(id(items) if items else 0)
        return items

    def device(self, index: int, segments: list[Any], trace: Any) -> Device:
        events = self.once(trace)
        device = Device(index, reserved=[sum(_count(segment["total_size"]) for segment in segments)])
        live: dict[int, Allocation] = {}
        for segment in segments:
            self._segment(segment, device, live, len(events))
        for number in reversed(range(len(events))):
            self._undo(events[number], number, device, live, len(events))
        for backwards in (device.reserved, device.times, device.ooms):
            backwards.reverse()
        return device

    def _segment(self, segment: Any, device: Device, live: dict[int, Allocation], end: int) -> None:
        address, free = _count(segment.get("address", 0)), []
        blocks = self.once(segment["blocks"])
        for block in blocks:
            size = _count(block["size"])
            address = _count(block.get("address", address))
            if block["state"] == "inactive":
                free.append(size)
            else:
                origin = block if "frames" in block else (block.get("history") or [{}])[0]
                live[address] = Allocation(size, self._stack(origin), end)
                device.allocations.append(live[address])
            address += size
        # An expandable segment unmaps its free pages when it must, and maps them again where they are needed.
        is_expandable = bool(segment.get("is_expandable"))
        device.is_expandable |= is_expandable
        if len(free) == len(blocks) or is_expandable:
            device.releasable += sum(free)
        else:
            device.holes += free

    def _undo(self, event: Any, number: int, device: Device, live: dict[int, Allocation], end: int) -> None:
        action, size = event["action"], _count(event.get("size", 0))
        rounded = -(-size // _BLOCK) * _BLOCK
        device.reserved.append(max(device.reserved[-1] - _SEGMENT_EVENTS.get(action, 0) * size, 0))
        device.times.append(_count(event["time_us"]) if "time_us" in event else None)
        device.is_expandable |= action in ("segment_map", "segment_unmap")
        if action in ("free_completed", "free"):
            live[event["addr"]] = Allocation(rounded, (), number)
            device.allocations.append(live[event["addr"]])
        elif action == "alloc":
            allocation = live.pop(event["addr"], None)
            if allocation is None:  # freed after the recording stopped
                allocation = Allocation(rounded, (), end)
                device.allocations.append(allocation)
            allocation.born, allocation.stack = number, self._stack(event) or allocation.stack
        elif action == "oom":
            free = _count(event["device_free"]) if "device_free" in event else None
            device.ooms.append(TracedOom(number, size, free, self._stack(event)))

    def _stack(self, owner: Any) -> Stack:
        raw = owner.get("frames")
        if not raw:
            return ()
        if id(raw) not in self._stacks:
            frames = [frame for entry in reversed(raw) if (frame := self._frame(entry))]
            if _BACKWARD in frames:
                frames = [frame for frame in frames if frame is not _BACKWARD] + [_BACKWARD]
            self._stacks[id(raw)] = self._distinct.setdefault(tuple(frames), tuple(frames))
        return self._stacks[id(raw)]

    def _frame(self, entry: Any) -> ExternalFrame | None:
        key = id(entry)
        if key not in self._frames:
            file, function = entry["filename"][-1000:], entry["name"][:200]
            if not isinstance(file, str) or not isinstance(function, str):
                raise TypeError("not a frame")
            native = _BACKWARD if "autograd::Engine::" in function else None
            line = _count(max(entry["line"] or 0, 0))
            self._frames[key] = native if _LEFT_OUT.search(file) else ExternalFrame(file, line, function)
        return self._frames[key]
