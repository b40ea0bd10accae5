"""The seconds that operators take on a GPU: a roofline, with a share of the data sheet for each kind of kernel.

`python benchmarks/accuracy/times.py` fits the constants, and docs/accuracy.md gives their errors.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...probe.events.job import CardInfo, Speeds
from ...probe.events.timing import OperatorGroup, OperatorsSampled

_LOW_POWER = 75  # watts, which is what a slot gives without a cable
_PAGEABLE_BYTES_PER_SECOND = 10e9  # the host copies such memory through a buffer of its own
_LINK_SHARE, _NVLINK_SHARE, _PCIE_RING_SHARE = 0.8, 0.75, 0.4  # a ring over PCIe mostly passes through the host
_TILE, _LEAST_FILLED = 128 * 128, 2  # elements; a product with few tiles is split along its sum
_CAPPED = 2.5
_COLLECTIVE_SECONDS = 25e-6
_IN_CUDNN = ("convolution", "transposing_convolution", "grouped_convolution", "recurrent")


@dataclass(frozen=True)
class Constants:
    """Shares of the data sheet that kernels reach, and fixed costs in seconds."""

    # Of FLOP/s in a large product of matrices, by compute capability: without tensor cores, and with them.
    plain: Mapping[int, float] = field(
        default_factory=lambda: {60: 0.8, 70: 0.93, 80: 0.8, 86: 0.57, 90: 0.74, 100: 0.75}
    )
    tensor: Mapping[int, float] = field(default_factory=lambda: {70: 0.7, 80: 0.8, 86: 0.7, 90: 0.7, 100: 0.65})
    capped: float = 0.96  # in their place, where the maker holds tensor cores to twice the rate of float32
    tf32: float = 0.57  # against half precision, where they are not held back
    low_power: float = 0.58  # what is left when the clock falls to stay within 75 W
    idle_waves: float = 0.26  # of tiles, as a product starts and ends
    convolution: float = 0.82  # against a product
    attention: float = 0.65
    grouped: float = 0.2  # of float32 FLOP/s
    index_flops: float = 130  # as long as working out where an element of a strided tensor lies
    memory: float = 0.94  # of bytes a second
    reduction_passes: float = 1.1  # over their operands
    transposing_passes: float = 2
    kernel_seconds: float = 3e-6
    host_seconds: float = 18e-6  # to call an operator from Python or autograd
    cudnn_host_seconds: float = 50e-6


CONSTANTS = Constants()


class BusySeconds(NamedTuple):
    """The seconds for which one stretch keeps each resource busy."""

    gpu: float = 0.0
    opaque: float = 0.0  # on the GPU too, in kernels whose work is guessed
    communication: float = 0.0
    host: float = 0.0


def load_of(sample: OperatorsSampled, card: CardInfo, constants: Constants = CONSTANTS) -> BusySeconds:
    assert card.speeds is not None
    gpu = opaque = communication = host = 0.0
    for group in sample.groups:
        seconds = _seconds(group, card.speeds, card.capability, constants)
        if group.kind in ("collective", "peer_copy"):
            communication += seconds
        elif group.kind == "opaque":
            opaque += seconds
        else:
            gpu += seconds / (1 if group.kind.endswith("copy") else sample.replicas)
        each = constants.cudnn_host_seconds if group.kind in _IN_CUDNN else constants.host_seconds
        host += group.count * each + (group.launches - group.count) * constants.kernel_seconds
    # A kernel that no operator accounts for is taken to move as much as the products around it.
    around = [each for each in sample.groups if each.flops] or sample.groups
    usual_bytes = sum(each.bytes for each in around) / max(sum(each.count for each in around), 1)
    opaque += sample.unseen_launches * (usual_bytes / card.speeds.memory / constants.memory + constants.kernel_seconds)
    return BusySeconds(gpu, opaque, communication, host + sample.unseen_launches * constants.host_seconds)


def _seconds(group: OperatorGroup, speeds: Speeds, capability: tuple[int, int], constants: Constants) -> float:
    link = speeds.nvlink * _NVLINK_SHARE if speeds.nvlink else speeds.host * _PCIE_RING_SHARE
    if group.kind in ("collective", "peer_copy"):
        return group.bytes / link + group.count * _COLLECTIVE_SECONDS
    if group.kind in ("pinned_copy", "pageable_copy"):
        most = math.inf if group.kind == "pinned_copy" else _PAGEABLE_BYTES_PER_SECOND
        return group.bytes / min(speeds.host * _LINK_SHARE, most) + group.count * constants.kernel_seconds
    passes = {"reduction": constants.reduction_passes, "transposing_convolution": constants.transposing_passes}
    moving = group.bytes * passes.get(group.kind, 1) / (speeds.memory * constants.memory)
    computing = group.flops / _rate(group, speeds, capability, constants) if group.flops else 0
    if group.kind == "strided":
        computing = group.elements * constants.index_flops / speeds.fp32
    elif group.kind == "matmul" and group.elements:
        waves = group.elements / group.count / (_TILE * speeds.multiprocessors)
        computing *= min(1 + constants.idle_waves / waves, _LEAST_FILLED)
    # A kernel hides most of the shorter behind the longer.
    return (moving**3 + computing**3) ** (1 / 3) + group.launches * constants.kernel_seconds


def _rate(group: OperatorGroup, speeds: Speeds, capability: tuple[int, int], constants: Constants) -> float:
    """The FLOP/s that these kernels reach."""
    if group.precision == "fp64":
        return speeds.fp32 / (2 if speeds.nvlink else 64)
    if group.kind == "grouped_convolution":
        return speeds.fp32 * constants.grouped
    if speeds.half < speeds.fp32 * _CAPPED and capability >= (8, 0) and group.precision != "fp32":
        share = constants.capped
    elif getattr(speeds, group.precision) > speeds.fp32:
        share = _of_architecture(constants.tensor, capability) * (constants.tf32 if group.precision == "tf32" else 1)
    else:
        share = _of_architecture(constants.plain, capability)
    share *= {"matmul": 1, "attention": constants.attention}.get(group.kind, constants.convolution)
    return getattr(speeds, group.precision) * share * (constants.low_power if speeds.watts <= _LOW_POWER else 1)


def _of_architecture(shares: Mapping[int, float], capability: tuple[int, int]) -> float:
    """The multiprocessors of Ada and of the smaller Blackwells are built as those of the smaller Amperes."""
    number = 86 if capability >= (12, 0) else capability[0] * 10 + capability[1]
    return shares[max((known for known in shares if known <= number), default=min(shares))]
