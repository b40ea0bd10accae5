"""Ultralytics YOLO."""

from __future__ import annotations

from types import FrameType

from ..compat.variables import local_variables
from . import Integration


def _planned_steps(frame: FrameType) -> int | None:
    """Its warm-up accumulates fewer batches, so the real run has some more steps."""
    if not frame.f_code.co_filename.endswith("/ultralytics/engine/trainer.py"):
        return None
    trainer = local_variables(frame)["self"]
    accumulated = max(round(trainer.args.nbs / trainer.batch_size), 1)
    return None if trainer.args.time else trainer.epochs * len(trainer.train_loader) // accumulated


INTEGRATION = Integration(
    planned_steps=_planned_steps,
    trainers=("ultralytics",),
    opaque=(
        *(f"ultralytics.utils.tqdm:TQDM.{name}" for name in ("update", "_display", "set_description", "close")),
        "ultralytics.utils.torch_utils:ModelEMA.update",
        "ultralytics.engine.trainer:BaseTrainer.save_model",
    ),
    early_stopping={"ultralytics.utils.torch_utils:EarlyStopping.__call__": lambda stops, *_: bool(stops)},
)
