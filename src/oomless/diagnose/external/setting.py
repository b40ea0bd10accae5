"""Where a failure happened: in what kind of job, at which site and in which phase."""

from __future__ import annotations

from typing import NamedTuple

from ...record.frames import ExternalFrame
from ..advice.traits import JobTraits
from .phases import phase_of_output, phase_of_stack
from .sites import StackSite, site_of


class FailureSetting(NamedTuple):
    traits: JobTraits
    site: StackSite | None
    phase: str | None


def setting_of(
    frames: tuple[ExternalFrame, ...], traits: JobTraits, messages: list[str], before: list[str]
) -> FailureSetting:
    """`before` is the last few lines that were printed before the failure."""
    phase = phase_of_stack(frames) or phase_of_output(before, frames)
    site = (
        site_of(frames, messages if frames else [*before[-3:], *messages], traits) if traits.hold("gpu_oom") else None
    )
    if phase == "validation" and traits.hold("inference !trainer !lightning"):
        phase = None  # generating is the job's whole work, whatever its function is called
    traits.add("saving" if phase == "save" else None)
    if site:
        traits.add(site.name)
    return FailureSetting(traits, site, (site and site.phase) or phase)
