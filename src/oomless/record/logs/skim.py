"""Cuts a log of any size down to its start, its end, and what surrounds the words of a failure."""

from __future__ import annotations

import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator

from ...sizes import KIB

_BLOCK = 32 * KIB
_EDGE = 4  # blocks kept at each end, whatever they hold
_HITS = 3  # blocks kept for each clue. So memory is bounded, and a word on every line hides no other
_GAP = b"\n[...]\n"
# Every pattern holds one of these. With more than 64, the search falls back from SIMD to a fifth of the speed.
_CLUES = (
    *(b"of memory", b"Of Memory", b"OF_MEMORY", b"MemoryError", b"ried to alloc", b"ot allocate", b"enough memory"),
    *(b"OOM", b"oom-kill", b"oom_kill", b"low on ", b"bad_alloc", b"buffer size", b"1455", b"Failed to CUDA"),
    *(b"Killed", b"killed", b"SIGKILL", b"exitcode", b"code -9", b"ode 137", b"ode: 137", b"death signal"),
    *(b"shared memory", b"/dev/shm", b"</torch_", b"fallocate", b"us error", b"ancdata", b"open files", b"Errno"),
    *(b"imed out", b"Timeout wait", b"operation timeout", b"got stuck", b"unexpectedly", b"ed in worker"),
    *(b"CUBLAS_", b"CUDNN_", b"UR_RESULT", b"cuDNN alg", b"find an engine", b"Assertion", b"CUDA error"),
    *(b"Traceback", b"RuntimeError", b"Error: ", b"TIME LIMIT", b"Segmentation fault"),
    *(b"available RAM", b"watchdog", b"process down", b"at NCCL work", b"tatus 137", b"(137)"),
    *(b"WinError", b"NVML_", b"cache blocks", b"available KV", b"on startup", b"Killing sub", b"dump signal"),
)


def skim(chunks: Iterable[bytes]) -> bytes:
    kept: dict[int, bytes] = {}
    recent: deque[tuple[int, bytes]] = deque(maxlen=_EDGE)
    clues = _Clues()
    keep_until = _EDGE
    for number, block in enumerate(_blocks(chunks)):
        if number >= _EDGE and clues.found_in(recent[-1][1][-16:] + block):
            kept.update([recent[-1]])
            keep_until = number + 1
        if number <= keep_until:
            kept[number] = block
        recent.append((number, block))
    kept.update(recent)
    return b"".join(kept[n] if n == 0 or n - 1 in kept else _GAP + kept[n] for n in sorted(kept))


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        rest += chunk
        whole = len(rest) - len(rest) % _BLOCK
        yield from (rest[start : start + _BLOCK] for start in range(0, whole, _BLOCK))
        rest = rest[whole:]
    if rest:
        yield rest


class _Clues:
    def __init__(self) -> None:
        self._hits: Counter[bytes] = Counter()
        self._wanted = list(_CLUES)
        self._search: Callable[[bytes], set[bytes]] | None = None

    def found_in(self, block: bytes) -> bool:
        if not self._wanted:
            return False
        if self._search is None:
            self._search = _searcher(self._wanted)
        found = self._search(block)
        self._hits.update(found)
        if any(self._hits[clue] >= _HITS for clue in found):
            self._wanted = [clue for clue in self._wanted if self._hits[clue] < _HITS]
            self._search = None
        return bool(found)


def _searcher(clues: list[bytes]) -> Callable[[bytes], set[bytes]]:
    if sys.version_info >= (3, 15):  # the library has no wheels for it, and building one needs Rust
        return lambda block: {clue for clue in clues if clue in block}
    from ahocorasick_rs import BytesAhoCorasick, MatchKind  # a short log never gets here

    search = BytesAhoCorasick(clues, MatchKind.LeftmostFirst).find_matches_as_indexes
    return lambda block: {clues[index] for index, _, _ in search(block)}
