"""Hugging Face transformers."""

from __future__ import annotations

from types import FrameType
from typing import Any

from ..compat.variables import local_variables
from . import Integration


def _ran_out_of_patience(_result: Any, callback: Any, *arguments: Any) -> bool:
    """Whether early stopping ended training.

    The arguments are the Trainer's own, its state and its control. It stops at its last step anyway.
    """
    if len(arguments) < 3:
        return False
    progress, control = arguments[1:3]
    out_of_patience = callback.early_stopping_patience_counter >= callback.early_stopping_patience
    return out_of_patience and control.should_training_stop and progress.global_step < progress.max_steps


def _planned_steps(frame: FrameType) -> int | None:
    is_trainer = frame.f_code.co_filename.endswith("/transformers/trainer.py")
    return local_variables(frame)["self"].state.max_steps if is_trainer else None


INTEGRATION = Integration(
    planned_steps=_planned_steps,
    trainers=("transformers", "trl", "peft"),
    host_only=(
        "transformers.modeling_utils:PreTrainedModel.save_pretrained",
        "transformers.tokenization_utils_base:PreTrainedTokenizerBase.save_pretrained",
        "transformers.trainer:Trainer.save_model",
        "transformers.trainer:Trainer.log",
        "peft.peft_model:PeftModel.save_pretrained",
    ),
    early_stopping={"transformers.trainer_callback:EarlyStoppingCallback.on_evaluate": _ran_out_of_patience},
)
