"""One allocation that stands for several items reserves what they would."""

import random

import pytest

from oomless.probe.rehearse.counters.packing import reserved_for, stride_near

KIB, MIB = 1 << 10, 1 << 20


@pytest.mark.parametrize(
    ("size", "reserved"), [(64 * KIB, 64 * KIB), (700 * KIB, MIB), (7 * MIB, 10 * MIB), (11 * MIB, 12 * MIB)]
)
def test_blocks_share_the_allocators_segments(size, reserved):
    assert reserved_for(size) == reserved


def test_merged_blocks_reserve_what_the_items_would():
    rng = random.Random(0)
    for _ in range(300):
        size = 512 * int(2 ** rng.uniform(0, 15))
        wanted = -(-rng.randint(1, 80 << 30) // size // 512) or 1
        stride = stride_near(wanted, [size])
        assert wanted / 32 <= stride <= wanted
        assert reserved_for(size * stride) / stride == pytest.approx(reserved_for(size), rel=0.03), (size, wanted)


def test_items_with_nothing_on_the_gpu_keep_the_stride():
    assert stride_near(40, []) == 40
