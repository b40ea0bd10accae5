"""Lightning, under both of its names."""

from __future__ import annotations

import math
from types import FrameType

from ..compat.variables import local_variables
from . import Integration

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def _planned_steps(frame: FrameType) -> int | None:
    """As `Trainer.estimated_stepping_batches`, which may build a loader and so is not called."""
    if not frame.f_code.co_filename.endswith(("/loops/training_epoch_loop.py", "/loops/fit_loop.py")):
        return None
    trainer = local_variables(frame)["self"].trainer
    each_epoch = trainer.num_training_batches / trainer.accumulate_grad_batches
    has_epochs = (trainer.max_epochs or -1) > 0 and each_epoch < math.inf
    limits = [math.ceil(each_epoch) * trainer.max_epochs] if has_epochs else []
    steps = min([*limits, *([trainer.max_steps] if trainer.max_steps > 0 else [])], default=None)
    return steps if len(trainer.optimizers) == 1 else None


INTEGRATION = Integration(
    traits={
        f"{package}:LightningModule": lambda _: {"lightning": True} for package in ("lightning", "pytorch_lightning")
    },
    planned_steps=_planned_steps,
    rank_launchers=("strategies/launchers/subprocess_script.py",),
    trainers=("lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities", "torchmetrics"),
    opaque=tuple(
        f"{package}.{function}"
        for package in _PACKAGES
        for function in ("trainer.trainer:Trainer.save_checkpoint", "utilities.model_helpers:is_overridden")
    ),
    host_only=tuple(
        f"{package}.{function}"
        for package in _PACKAGES
        for function in (
            "trainer.trainer:Trainer.save_checkpoint",
            "core.module:LightningModule.log",
            "core.module:LightningModule.log_dict",
            "core.module:LightningModule.print",
        )
    ),
    early_stopping={
        f"{package}.callbacks.early_stopping:EarlyStopping._evaluate_stopping_criteria": lambda verdict, *_: verdict[0]
        for package in _PACKAGES
    },
)
