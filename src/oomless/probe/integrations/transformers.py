"""Hugging Face transformers."""

from __future__ import annotations

from typing import Any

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


INTEGRATION = Integration(
    early_stopping={"transformers.trainer_callback:EarlyStoppingCallback.on_evaluate": _ran_out_of_patience}
)
