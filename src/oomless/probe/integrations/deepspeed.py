"""DeepSpeed."""

from __future__ import annotations

from typing import Any, Callable

from ..hooks.patch import Interceptor
from . import Integration

_ZERO = (
    "deepspeed.runtime.zero.stage_1_and_2:DeepSpeedZeroOptimizer",
    "deepspeed.runtime.zero.stage3:DeepSpeedZeroOptimizer_Stage3",
)
_IN_PLACE = ("cpu_adam", "cpu_adagrad", "cpu_lion", "fused_adam", "fused_lion")


class _IdleExtension:
    """An optimizer's kernels, which allocate nothing. Building them takes minutes, and running them seconds a step."""

    def __getattr__(self, name: str) -> Callable[..., int]:
        """Asked for a feature or the size of a block, it has the one, and blocks of one element."""
        return lambda *_, **__: 1


def _load_extension(proceed: Interceptor, builder: Any, *args: Any, **kwargs: Any) -> Any:
    from ..rehearse import budget

    is_idle = builder.name in _IN_PLACE and budget.settings.values == "small"
    return _IdleExtension() if is_idle else proceed(builder, *args, **kwargs)


INTEGRATION = Integration(
    stand_ins={"deepspeed.ops.op_builder.builder:OpBuilder.load": _load_extension},
    optimizer_steps=tuple(f"{optimizer}.step" for optimizer in _ZERO),
    rank_launchers=("deepspeed/launcher/launch.py",),
    trainers=("deepspeed",),
    opaque=(
        *(
            f"{optimizer}.{name}"
            for optimizer in _ZERO
            for name in ("step", "zero_grad", "overlapping_partition_gradients_reduce_epilogue")
        ),
        "deepspeed.runtime.engine:DeepSpeedEngine.save_checkpoint",
    ),
)
