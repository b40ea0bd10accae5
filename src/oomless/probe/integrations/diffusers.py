"""Hugging Face diffusers."""

from __future__ import annotations

import functools
import inspect
import math
import posixpath
from typing import Any

import torch

from ..channel import emit
from ..compat.variables import local_variables
from ..events.loops import LoopCut
from ..hooks.patch import Interceptor, Method
from ..inspect import sites
from . import Integration

_STEPS = 6  # a scheduler spreads these over its whole range, so each stage of a pipeline still gets some
_PER_STEP = ("callback", "callback_on_step_end", "timesteps", "sigmas")

_reported: set[object] = set()


def _find_weights(proceed: Interceptor, source: Any, *, weights_name: str, **kwargs: Any) -> Any:
    """Give `from_pretrained` a file of zeros in the model's shapes, where it has the config and lacks the weights."""
    from ..rehearse import weights

    try:
        return proceed(source, weights_name=weights_name, **kwargs)
    except OSError as error:
        caller = local_variables(next(sites.frames()))
        is_model = hasattr(caller.get("cls"), "from_config") and "config" in caller
        if not is_model or not weights_name.endswith(".safetensors") or "quantization_config" in caller["config"]:
            raise
        missing = error
    try:
        proceed(source, weights_name=weights_name.replace(".safetensors", ".bin"), **kwargs)
    except OSError:
        with torch.device("meta"):
            model = caller["cls"].from_config(caller["config"])
        stored = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(caller.get("variant") or "", torch.float32)
        tensors = {
            name: each.to(stored) if each.is_floating_point() else each for name, each in model.state_dict().items()
        }
        return weights.empty_safetensors(
            posixpath.join(str(source), kwargs.get("subfolder") or "").rstrip("/"), tensors
        )
    raise missing  # its caller goes on to the other file


def _register_modules(proceed: Interceptor, pipeline: Any, *args: Any, **kwargs: Any) -> Any:
    _shorten_calls(pipeline.__class__)
    return proceed(pipeline, *args, **kwargs)


@functools.lru_cache(maxsize=None)
def _shorten_calls(kind: Any) -> None:
    if "__call__" in vars(kind) and "num_inference_steps" in inspect.signature(kind.__call__).parameters:
        Method(kind, "__call__").intercept(functools.partial(_denoise, inspect.signature(kind.__call__)))


def _denoise(signature: inspect.Signature, proceed: Interceptor, *args: Any, **kwargs: Any) -> Any:
    """Take a few steps in place of many, unless the job sees each or chooses them."""
    from ..rehearse import budget
    from ..rehearse.timing import tally

    call = signature.bind(*args, **kwargs)
    given = {**{name: each.default for name, each in signature.parameters.items()}, **call.arguments}
    steps, strength = given["num_inference_steps"], given.get("strength")
    wanted = math.ceil(_STEPS / strength) if isinstance(strength, float) and strength > 0 else _STEPS
    is_watched = any(given.get(name) is not None for name in _PER_STEP)
    if not budget.cuts_inner_loops() or is_watched or type(steps) is not int or steps <= wanted:
        return proceed(*args, **kwargs)
    site = sites.user_site() or sites.describe(next(sites.frames()))
    if (site.file, site.line) not in _reported:
        _reported.add((site.file, site.line))
        emit(LoopCut(site, False, wanted, steps, settled=True))
    call.arguments["num_inference_steps"] = wanted
    with tally.standing_for(min(wanted, _STEPS), round(steps * min(wanted, _STEPS) / wanted)):
        return proceed(*call.args, **call.kwargs)


INTEGRATION = Integration(
    traits={
        "diffusers:ModelMixin": lambda model: {
            "diffusers_model": True,
            "checkpointing": model.is_gradient_checkpointing,
            "tiled": vars(model).get("use_tiling"),
        }
    },
    stand_ins={
        "diffusers.models.modeling_utils:_get_model_file": _find_weights,
        "diffusers.pipelines.pipeline_utils:DiffusionPipeline.register_modules": _register_modules,
    },
    trainers=("diffusers",),
    opaque=("diffusers.models.modeling_utils:ModelMixin.save_pretrained",),
)
