"""Chooses the blocks to recompute, from a survey of what each saves for backward."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..probe.events.fixes import Block, Survey
from ..record.model import Record
from .facts import fact

_PIECES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128)  # into how many pieces a model is tried


@dataclass
class Recomputation:
    blocks: list[str] = field(default_factory=list)  # for `Plan.recompute`
    freed_bytes: int = 0  # an estimate, at the largest batch that was surveyed
    recomputed_bytes: int = 0  # a measure of the work


class _Piece(NamedTuple):
    name: str
    before: int  # bytes saved earlier in the pass
    saved: int
    freed: int


def saved_bytes(record: Record) -> int:
    """What the models save for backward at their largest batches."""
    return sum(survey.blocks[0].saved_bytes for survey in _largest(record))


def unsafe_reasons(record: Record) -> list[str]:
    return list(dict.fromkeys(block.unsafe for survey in _largest(record) for block in survey.blocks if block.unsafe))


def choose_blocks(record: Record, wanted_bytes: int) -> Recomputation:
    """The least work that frees `wanted_bytes`, or if nothing does, what frees most."""
    models, total = [_Model(survey.blocks) for survey in _largest(record)], saved_bytes(record)
    options = [Recomputation()]
    for count in _PIECES:
        pieces: list[_Piece] = []
        before = 0
        for model in models:
            pieces += model.pieces(0, before, total // count)
            before += model.blocks[0].saved_bytes
        options += _prefixes([piece for piece in pieces if piece.freed > piece.saved // 8], total)
    enough = [option for option in options if option.freed_bytes >= wanted_bytes]
    if enough:
        return min(enough, key=lambda option: (option.recomputed_bytes, len(option.blocks)))
    return max(options, key=lambda option: (option.freed_bytes, -option.recomputed_bytes))


@fact
def _largest(record: Record) -> list[Survey]:
    largest: dict[str, Survey] = {}
    for survey in record.of(Survey):
        known = largest.setdefault(survey.blocks[0].name, survey)
        if survey.blocks[0].saved_bytes > known.blocks[0].saved_bytes:
            largest[survey.blocks[0].name] = survey
    return list(largest.values())


def _prefixes(pieces: list[_Piece], total: int) -> Iterator[Recomputation]:
    """Yield each run of blocks from the first on, with what recomputing it frees.

    Early blocks are the best to recompute: by their turn in backward, the later ones have been freed.
    """
    freed = work = backward_peak = 0
    names: dict[str, None] = {}
    for piece in pieces:
        backward_peak = max(backward_peak, piece.before - freed + piece.saved)
        freed, work, names[piece.name] = freed + piece.freed, work + piece.saved, None
        yield Recomputation(list(names), min(freed, total - backward_peak), work)


class _Model:
    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self._children: dict[int, list[int]] = defaultdict(list)
        for place, block in enumerate(blocks):
            self._children[block.parent].append(place)
        # A name stands for every call of its module.
        self._unsafe = {block.name for block in blocks if block.unsafe}
        self._no_start = self._unsafe | {block.name for block in blocks if block.input_changes}

    def pieces(self, place: int, before: int, limit: int) -> Iterator[_Piece]:
        """Safe parts of a block that each save at most `limit` bytes, or have no smaller parts."""
        block = self.blocks[place]
        if block.name not in self._no_start and (block.saved_bytes <= limit or not self._children[place]):
            yield _Piece(block.name, before, block.saved_bytes, block.saved_bytes - block.input_bytes)
            return
        for run in self._runs(self._children[place], limit):
            first, saved = self.blocks[run[0]], sum(self.blocks[each].saved_bytes for each in run)
            if len(run) == 1:
                yield from self.pieces(run[0], before, limit)
            else:
                start = first.position or 0
                yield _Piece(f"{block.name}[{start}:{start + len(run)}]", before, saved, saved - first.input_bytes)
            before += saved

    def _runs(self, places: list[int], limit: int) -> Iterator[list[int]]:
        """Neighbours in a Sequential, grouped. A layer that works in place stays with the one before it."""
        units: list[list[int]] = []
        for place in places:
            if units and self.blocks[place].input_changes and self._joins(units[-1], [place]):
                units[-1].append(place)
            else:
                units.append([place])
        run: list[int] = []
        for unit in units:
            if run and (
                not self._joins(run, unit) or sum(self.blocks[each].saved_bytes for each in run + unit) > limit
            ):
                yield run
                run = []
            run = run + unit
        if run:
            yield run

    def _joins(self, run: list[int], more: list[int]) -> bool:
        blocks = [self.blocks[each] for each in run + more]
        is_safe = not blocks[0].input_changes and not any(block.name in self._unsafe for block in blocks)
        return is_safe and all(block.position is not None for block in blocks)
