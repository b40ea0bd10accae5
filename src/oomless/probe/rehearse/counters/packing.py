"""Chooses how many items of a list one allocation stands for, so that it fills segments as they would."""

from __future__ import annotations

_MIB = 1 << 20
# PyTorch's caching allocator: blocks up to 1 MiB share segments of 2 MiB, and those below 10 MiB segments of 20 MiB.
_SMALL_BLOCK, _SMALL_SEGMENT, _LARGE_BLOCK, _LARGE_SEGMENT = _MIB, 2 * _MIB, 10 * _MIB, 20 * _MIB
_REACH, _CANDIDATES = 32, 256  # how many times shorter than wanted a stride may be, and how many are tried
_ALIKE = 0.002  # of the reserved bytes


def reserved_for(size: int) -> float:
    """What each of many blocks of this size reserves."""
    if size >= _LARGE_BLOCK:
        return size + -size % _SMALL_SEGMENT
    segment = _SMALL_SEGMENT if size <= _SMALL_BLOCK else _LARGE_SEGMENT
    return segment / (segment // size)


def stride_near(wanted: int, sizes: list[int]) -> int:
    """The number of items, nearest to the wanted one, whose merged blocks reserve what they would one by one."""
    real = sum(map(reserved_for, sizes))
    if not real:
        return wanted

    def misfit(stride: int) -> tuple[int, int]:
        merged = sum(reserved_for(size * stride) for size in sizes) / stride
        return int(abs(merged / real - 1) / _ALIKE), abs(stride - wanted)

    return min(range(-(-wanted // _REACH), wanted + 1, -(-wanted // _CANDIDATES)), key=misfit)
