"""Reads the figures out of a squashed message."""

from __future__ import annotations

import re
from dataclasses import dataclass

_UNITS = "bkmgtpe"  # binary, even where a message says GB
# A retyped figure may have the letter O for a zero, or a decimal comma.
_SIZE = r"(?P<number>(?=o?[.,]?o?\d|ob)[\do]{1,20}(?:[.,][\do]{0,6})?)(?P<unit>bytes?|[kmgtpe][il1]?b)"
_FIELDS = {
    "requested": [
        "triedto(?:re)?allocate#",
        "requested:#",
        "unabletoallocate#",
        "tensorwith#",
        "buffersize:#",
        "calloc(?:async)?#",
        r"utilization\([\d.]+,#\)",
    ],
    "capacity": ["totalcapaci?tyof#", "#totalcapacity", "maxallowed:#", "devicelimit:#", r"/#\)onstartup"],
    "allocated": ["#alreadyallocated", "#isallocatedbypytorch", "(?:mps|currently)allocated:#"],
    "free": [
        r"#(?:is)?free(?!\(acc)",
        r"free\(accordingtocuda\):#",
        r"\((?P<number>\d{1,9}\.?\d{0,6})/[\d.]+(?P<unit>gi?b)\)onstartup",
    ],
    "reserved": ["#reservedintotal"],
    "idle": ["#cached", "#isreservedbypytorch"],
    "allowed": ["#allowed(?!:)", r"memoryfraction\):#"],
    "other": ["otherallocations:#"],
    "anonymous": ["anon-rss:#"],
    "shared": ["shmem-rss:#"],
    "node_used": ["was#/"],
    "node_total": [r"b/#\("],
}
_GPU = r"(?:gpu|npu|mlu|gcu|ondevice(?:cuda:)?)#?(\d{1,3}|o)(?=[;,:(]|has|would)"
_PROCESS = r"process(?P<pid>\d{1,9})has#memoryinuse"


@dataclass
class Figures:
    """Bytes. None where the message does not say."""

    requested: int | None = None
    capacity: int | None = None
    allocated: int | None = None
    reserved: int | None = None  # includes the allocated bytes, whichever way the message counts
    free: int | None = None
    allowed: int | None = None  # the cap that a per-process memory fraction sets
    other: int | None = None  # on MPS, this process's memory outside PyTorch's allocator
    host_used: int | None = None
    host_limit: int | None = None
    gpu: int | None = None
    processes: tuple[tuple[int, int], ...] = ()  # pid and bytes


def read_figures(text: str) -> tuple[Figures, int]:
    """The figures, and where in the text the last of them ends."""
    sizes, end = {}, 0
    for name, patterns in _FIELDS.items():
        matches = [match for pattern in patterns if (match := re.search(pattern.replace("#", _SIZE), text))]
        if matches:
            first = min(matches, key=re.Match.start)
            sizes[name], end = _bytes(first), max(end, first.end())
    figures = Figures()
    for name in sizes.keys() & vars(figures):
        setattr(figures, name, sizes[name])
    if figures.reserved is None and "allocated" in sizes and "idle" in sizes:
        figures.reserved = sizes["allocated"] + sizes["idle"]
    if figures.allowed and figures.allowed >= (figures.capacity or 0):
        figures.allowed = None  # cudaMallocAsync prints 2^64 when there is no cap
    figures.host_used = sizes["anonymous"] + sizes.get("shared", 0) if "anonymous" in sizes else sizes.get("node_used")
    figures.host_limit = sizes.get("node_total")
    if gpu := re.search(_GPU, text):
        figures.gpu = int(gpu[1].replace("o", "0"))
    listed = re.finditer(_PROCESS.replace("#", _SIZE), text[:end])
    figures.processes = tuple((int(process["pid"]), _bytes(process)) for process in listed)
    return figures, end


def _bytes(match: re.Match[str]) -> int:
    number = match["number"].replace("o", "0")
    if re.fullmatch(r"\d+,\d{3}", number):
        number = number.replace(",", "")
    return round(float(number.replace(",", ".")) * 1024 ** _UNITS.index(match["unit"][0]))
