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


_SHARDS = {
    "optimizer_state": ("single_partition_of_fp32_groups", "fp32_partitioned_groups_flat"),  # the weights in float32
    "gradients": (
        "averaged_gradients",
        "all_grad_tensors",
        "grad_partitions_flat_buffer",
        "grad_partitions_flat_buffers",
    ),
}


def _shards(optimizer: Any) -> dict[str, Any]:
    """Stage 3 leaves each parameter empty, and keeps its shard in an attribute."""
    held = {category: [vars(optimizer).get(name) for name in names] for category, names in _SHARDS.items()}
    model = vars(optimizer).get("module")
    shards = [vars(each).get("ds_tensor") for each in model.parameters()] if model is not None else []
    return {"parameters": [shards[at : at + 1000] for at in range(0, len(shards), 1000)], **held}


def _traits(engine: Any) -> dict[str, Any]:
    if vars(engine).get("_config") is None:
        return {"deepspeed": True}
    offload = engine.zero_offload_optimizer()
    return {
        "deepspeed": True,
        "zero3": engine.zero_optimization_stage() == 3,
        "offloads_optimizer": offload is not None and offload.device != "none",
    }


INTEGRATION = Integration(
    memory={f"deepspeed:{optimizer.partition(':')[2]}": _shards for optimizer in _ZERO},
    traits={"deepspeed:DeepSpeedEngine": _traits},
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
