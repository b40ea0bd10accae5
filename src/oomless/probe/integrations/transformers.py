"""Hugging Face transformers."""

from __future__ import annotations

import copy
from types import FrameType
from typing import Any, Mapping

import torch

from ..compat.variables import local_variables
from ..hooks.patch import Interceptor
from ..inspect import sites
from . import Integration
from .kernels import KernelUnreachableError, causes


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


def _find_checkpoint(proceed: Interceptor, *args: Any, **kwargs: Any) -> Any:
    """Give `from_pretrained` a file of zeros in the model's shapes, where it has the config and lacks the weights."""
    from ..rehearse import weights

    try:
        return proceed(*args, **kwargs)
    except OSError:
        caller = local_variables(next(sites.frames()))
        # The config says too little of the tensors in a quantised checkpoint.
        if caller.get("gguf_file") or getattr(caller.get("hf_quantizer"), "pre_quantized", False):
            raise
    source, config = str(caller["pretrained_model_name_or_path"]), caller["config"]
    with torch.device("meta"):
        model = caller["cls"](copy.deepcopy(config)).to(_stored_type(source, caller))
    untied = {id(tensor): (name, tensor) for name, tensor in reversed(model.state_dict(keep_vars=True).items())}
    return [weights.empty_safetensors(source, dict(untied.values()))], None


def _stored_type(source: str, caller: Mapping[str, Any]) -> torch.dtype:
    """The type of the checkpoint's weights. The config in hand may already have the one that the job asked for."""
    where = caller.get("download_kwargs") or {name: caller[name] for name in ("cache_dir", "revision", "subfolder")}
    stored = type(caller["config"]).get_config_dict(source, **where)[0]
    return getattr(torch, stored.get("dtype") or stored.get("torch_dtype") or "float32")


def _choose_attention(proceed: Interceptor, model: Any, attn_implementation: Any, *args: Any, **kwargs: Any) -> Any:
    """Use PyTorch's fused attention in place of a kernel from the Hub."""
    try:
        return proceed(model, attn_implementation, *args, **kwargs)
    except Exception as error:
        if not any(isinstance(each, KernelUnreachableError) for each in causes(error)):
            raise
    return proceed(model, "sdpa", *args, **kwargs)


def _traits_of_model(model: Any) -> dict[str, bool]:
    """Its layers checkpoint only in training mode, and `from_pretrained` leaves them in eval mode."""
    modes = {each.training for each in model.modules() if vars(each).get("gradient_checkpointing") is True}
    return {
        "transformers": True,
        "checkpointing": True in modes,
        "idle_checkpointing": modes == {False},
        "can_checkpoint": model.supports_gradient_checkpointing,
    }


def _traits_of_trainer(trainer: Any) -> dict[str, Any]:
    args = vars(trainer).get("args")
    if args is None:
        return {}
    return {
        "trainer": True,
        "half": args.bf16 or args.fp16,
        "fused_loss": getattr(args, "use_liger_kernel", False),
        "small_optimizer": "8bit" in args.optim,
        "gathers_on_host": args.eval_accumulation_steps,
        "reduces_logits": vars(trainer).get("preprocess_logits_for_metrics"),
    }


def _options(trainer: Any) -> dict[str, tuple[str, Any]]:
    names = {
        "per_device_train_batch_size": "batch",
        "per_device_eval_batch_size": "eval_batch",
        "max_seq_length": "inputs",
        "max_length": "inputs",
    }
    args = getattr(vars(trainer).get("args"), "__dict__", {})
    return {role: (name, args[name]) for name, role in names.items() if name in args}


INTEGRATION = Integration(
    memory={"transformers:Cache": lambda cache: {"kv_cache": vars(cache)}},
    traits={"transformers:PreTrainedModel": _traits_of_model, "transformers:Trainer": _traits_of_trainer},
    options={"transformers:Trainer": _options},
    stand_ins={
        "transformers.modeling_utils:_get_resolved_checkpoint_files": _find_checkpoint,
        "transformers.modeling_utils:PreTrainedModel._check_and_adjust_attn_implementation": _choose_attention,
    },
    planned_steps=_planned_steps,
    indifferent_to_capacity=("caching_allocator_warmup",),
    trainers=("transformers", "trl", "peft"),
    counters=(
        *("should_evaluate", "should_save", "should_training_stop", "should_epoch_stop"),
        *("_globalstep_last_logged", "total_flos"),
    ),
    opaque=(
        "transformers.modeling_utils:ModuleUtilsMixin.num_parameters",
        "transformers.modeling_utils:PreTrainedModel.save_pretrained",
        "transformers.modeling_utils:PreTrainedModel.train",
        "transformers.tokenization_utils_base:PreTrainedTokenizerBase.batch_decode",
        "peft.peft_model:PeftModel.save_pretrained",
        "trl.trainer.base_trainer:_BaseTrainer.create_model_card",
    ),
    host_only=(
        "transformers.modeling_utils:PreTrainedModel.save_pretrained",
        "transformers.tokenization_utils_base:PreTrainedTokenizerBase.save_pretrained",
        "transformers.trainer:Trainer.save_model",
        "transformers.trainer:Trainer.log",
        "peft.peft_model:PeftModel.save_pretrained",
    ),
    early_stopping={"transformers.trainer_callback:EarlyStoppingCallback.on_evaluate": _ran_out_of_patience},
)
