"""Ultralytics YOLO."""

from __future__ import annotations

import os
import sys
import tempfile
from types import FrameType
from typing import Any

import torch

from ..compat.variables import local_variables
from ..hooks.patch import Interceptor
from ..inspect import sites
from . import Integration


def _planned_steps(frame: FrameType) -> int | None:
    """Its warm-up accumulates fewer batches, so the real run has some more steps."""
    if not frame.f_code.co_filename.endswith("/ultralytics/engine/trainer.py"):
        return None
    trainer = local_variables(frame)["self"]
    accumulated = max(round(trainer.args.nbs / trainer.batch_size), 1)
    return None if trainer.args.time else trainer.epochs * len(trainer.train_loader) // accumulated


def _download(proceed: Interceptor, file: Any, *args: Any, **kwargs: Any) -> Any:
    """Stand in for one of its published models, such as yolo11s.pt, by the architecture of that name."""
    from ..rehearse import weights

    try:
        return proceed(file, *args, **kwargs)
    except ConnectionError:
        # Its check of mixed precision compares values, and is skipped if the model for that cannot be had.
        if not str(file).endswith(".pt") or any(frame.f_code.co_name == "check_amp" for frame in sites.frames()):
            raise
    name = os.path.basename(file)
    model = sys.modules["ultralytics"].YOLO(name[: -len(".pt")] + ".yaml", verbose=False).model.half()
    path = os.path.join(tempfile.mkdtemp(prefix="oomless-weights-"), name)
    with open(path, "wb") as stored:
        torch.save({"model": model, "train_args": {"task": model.task}}, stored)
    weights.report(name, model.state_dict())
    return path


INTEGRATION = Integration(
    stand_ins={"ultralytics.utils.downloads:attempt_download_asset": _download},
    planned_steps=_planned_steps,
    trainers=("ultralytics",),
    opaque=(
        *(f"ultralytics.utils.tqdm:TQDM.{name}" for name in ("update", "_display", "set_description", "close")),
        "ultralytics.utils.torch_utils:ModelEMA.update",
        "ultralytics.engine.trainer:BaseTrainer.save_model",
    ),
    early_stopping={"ultralytics.utils.torch_utils:EarlyStopping.__call__": lambda stops, *_: bool(stops)},
)
