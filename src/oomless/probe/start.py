"""Installs the layers of the probe, once torch has been imported."""

from __future__ import annotations

from . import observe
from .channel import read_settings
from .parts import install_parts


def start() -> None:
    """Install the probe's layers.

    A later layer's interceptors run around an earlier one's, so the job is observed as the plan changed it.
    """
    settings, package = read_settings(), str(__package__)
    install_parts(package, ["hooks"])
    observe.install(
        observe.Options(
            detailed=settings.rehearsal,
            may_read_data=settings.rehearsal,
            export_snapshot=settings.export_snapshot,
            gpu_uuids=settings.gpu_uuids or (),
        )
    )
    wanted = {"rehearse": settings.rehearsal, "fixes": settings.plan is not None, "integrations": True}
    install_parts(package, filter(wanted.__getitem__, wanted), settings)
