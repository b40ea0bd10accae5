"""Hugging Face accelerate."""

from __future__ import annotations

from . import Integration

_HOST_ONLY = ("save", "save_state", "save_model", "log", "print", "wait_for_everyone", "unwrap_model", "end_training")

INTEGRATION = Integration(
    trainers=("accelerate",),
    counters=("end_of_dataloader", "iteration"),
    opaque=(
        "accelerate.state:PartialState.__init__",
        "accelerate.accelerator:Accelerator.clip_grad_norm_",
        "accelerate.accelerator:Accelerator.gather",
    ),
    host_only=tuple(f"accelerate.accelerator:Accelerator.{name}" for name in _HOST_ONLY),
)
