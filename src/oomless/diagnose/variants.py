"""Compares a second rehearsal with the first."""

from __future__ import annotations

from .model import Gap, Gpu, Report


def used_bytes(gpu: Gpu) -> int:
    """The peak with the overhead. After an error it is a lower bound."""
    return (gpu.capacity_bytes or 0) - (gpu.headroom_bytes or 0)


def ran_out(report: Report) -> bool:
    return report.failure is not None and report.failure.kind in ("gpu_oom", "host_oom")


def lacks_margin(report: Report) -> bool:
    return any(gap.code == "gpu_margin" for gap in report.gaps)


def new_doubts(variant: Report, first: Report) -> list[Gap]:
    """The gaps that keep the variant from an "ok", and that the first rehearsal does not have too."""
    known = {(gap.code, gap.file, gap.line) for gap in first.gaps}
    return [gap for gap in variant.gaps if gap.blocks_ok and (gap.code, gap.file, gap.line) not in known]
