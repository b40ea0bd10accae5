"""What a process does: its loaders, optimizers, phases and checkpoints."""

from __future__ import annotations

from dataclasses import dataclass

from .base import Event, Frame


@dataclass
class LoaderBuilt(Event):
    loader: int  # its number in this process
    dataset: int  # loaders over one dataset object share this number
    dataset_type: str
    batch_size: int | None
    workers: int
    site: Frame | None


@dataclass
class PassStarted(Event):
    """`iter(loader)` returned. Only a loader's first passes are recorded."""

    loader: int
    number: int  # from 1
    seconds: float
    site: Frame | None


@dataclass
class ModelSeen(Event):
    parameter_bytes: int
    convolution_bytes: int  # the part of them in convolution kernels
    recurrent: bool = False


@dataclass
class OptimizerBuilt(Event):
    type: str
    site: Frame | None


@dataclass
class Progress(Event):
    """Written when the phase changes and as counts rise, ever more rarely, and at exit."""

    phase: str
    steps: int  # of an optimizer
    backwards: int
    batches: int
    skipped_steps: int = 0  # that a rehearsal left out

    @property
    def real_steps(self) -> int:
        return (self.steps or self.backwards) + self.skipped_steps


@dataclass
class CheckpointSaved(Event):
    path: str | None
    step: int
    site: Frame | None
