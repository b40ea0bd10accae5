"""Choosing the blocks for activation checkpointing."""

from oomless.diagnose import blocks
from oomless.probe.block_names import parse_block
from oomless.probe.events.fixes import Block, Survey
from oomless.record.model import Record


def test_unsafe_layers_and_changed_inputs_are_never_chosen():
    layers = [Block(f"Net.{i}", 0, 100, 100, position=i) for i in range(16)]
    layers[3].unsafe, layers[4].input_changes = "it prints", True
    record = Record([Survey([Block("Net", -1, 1600, 10, unsafe="it prints"), *layers])])
    spans = [parse_block(name).layers for name in blocks.choose_blocks(record, 10**9).blocks]
    assert [span.start for span in spans[:2]] == [0, 5] and spans[0].stop == 3
    assert blocks.choose_blocks(record, 50).blocks == ["Net[0:2]"]
    assert blocks.choose_blocks(record, 0).blocks == []
    assert blocks.unsafe_reasons(record) == ["it prints"]
