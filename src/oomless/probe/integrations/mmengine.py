"""OpenMMLab's mmengine."""

from __future__ import annotations

from types import FrameType

from ..compat.variables import local_variables
from . import Integration


def _planned_steps(frame: FrameType) -> int | None:
    if not frame.f_code.co_filename.endswith("/mmengine/runner/loops.py"):
        return None
    loop = local_variables(frame)["self"]
    iterations = getattr(loop, "max_iters", None)  # the loops of validation have none
    return iterations and iterations // getattr(loop.runner.optim_wrapper, "_accumulative_counts", 1)


INTEGRATION = Integration(
    planned_steps=_planned_steps,
    opaque=(
        "mmengine.runner.runner:Runner.save_checkpoint",
        "mmengine.optim.scheduler.param_scheduler:_ParamScheduler.step",
        "mmengine.optim.optimizer.base:BaseOptimWrapper.get_lr",
    ),
    trainers=("mmengine",),
    host_only=("mmengine.runner.runner:Runner.save_checkpoint", "mmengine.logging.logger:print_log"),
    early_stopping={
        "mmengine.hooks.early_stopping_hook:EarlyStoppingHook.after_val_epoch": (
            lambda _result, _hook, *arguments: bool(arguments) and arguments[0].train_loop.stop_training
        )
    },
)
