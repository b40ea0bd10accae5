"""Sets the options of the Hugging Face Trainer, and of TRL's trainers, as a plan says."""

from __future__ import annotations

import importlib.util
from typing import Any, Callable, Mapping

import torch

from ..fixes import outcomes
from ..guard import guarded
from ..hooks.patch import Interceptor
from . import Integration

# Each is given the Trainer's arguments by name and the plan's value, and returns why it is declined, if it is.
_Switch = Callable[[Mapping[str, Any], Any], "str | None"]


def _is_sharded(args: Any) -> bool:
    return bool(args.deepspeed or args.fsdp or "DEEPSPEED" in str(args.distributed_state.distributed_type))


def _checkpoint(given: Mapping[str, Any], _: bool) -> str | None:
    from ..fixes.effects import known_effect

    model, args = given.get("model"), given["args"]
    if model is None or not getattr(model, "supports_gradient_checkpointing", False):
        return "the model does not support it"
    if args.gradient_checkpointing or model.is_gradient_checkpointing:
        return "it is on already"
    if _is_sharded(args):
        return "FSDP and DeepSpeed have settings of their own for it"
    if any(getattr(each, "track_running_stats", False) for each in model.modules()):
        return "BatchNorm would update its statistics twice"
    if effect := known_effect(model.modules()):
        return effect
    for name in ("gradient_checkpointing", "activation_checkpointing"):
        if hasattr(args, name):
            setattr(args, name, True)
            setattr(args, f"{name}_kwargs", {"use_reentrant": False})
    if args.ddp_find_unused_parameters is None:  # its default depends on checkpointing
        args.ddp_find_unused_parameters = True
    return None


def _gather_on_host(given: Mapping[str, Any], _: bool) -> str | None:
    if given["args"].eval_accumulation_steps:
        return "the job has set it"
    given["args"].eval_accumulation_steps = 1
    return None


def _set_eval_batch(given: Mapping[str, Any], size: int) -> str | None:
    if hasattr(given["args"], "num_generations"):
        return "its batches are groups of generations"
    given["args"].per_device_eval_batch_size = size
    return None


def _split_batch(given: Mapping[str, Any], size: int) -> str | None:
    args = given["args"]
    parts, rest = divmod(args.per_device_train_batch_size, size)
    if rest:
        return f"{size} does not divide the job's batch of {args.per_device_train_batch_size}"
    if hasattr(args, "num_generations") or args.deepspeed:
        return "other settings have been worked out from the batch"
    args.per_device_train_batch_size = size
    args.gradient_accumulation_steps *= parts
    return None


def _chunk_loss(given: Mapping[str, Any], _: bool) -> str | None:
    modules = given["model"].modules() if isinstance(given.get("model"), torch.nn.Module) else ()
    causal = [
        each
        for each in modules
        if getattr(each, "loss_type", None) == "ForCausalLM" and "_loss_function" not in vars(each)
    ]
    for model in causal:
        model.loss_function = _chunked_loss
    return None if causal else "the model's loss is not that of transformers' causal language models"


def _chunked_loss(
    logits: Any,
    labels: Any,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Any = None,
    **_: Any,
) -> Any:
    from ..fixes.chunked_loss import cross_entropy

    outcomes.applied("chunked_loss")
    if shift_labels is None:
        shift_labels = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    return cross_entropy(logits, shift_labels, ignore_index, num_items_in_batch)


def _set_optimizer(given: Mapping[str, Any], name: str) -> str | None:
    args = given["args"]
    if any(given.get("optimizers") or ()) or given.get("optimizer_cls_and_kwargs") or "adam" not in args.optim:
        return "the job does not use the Trainer's Adam"
    if _is_sharded(args):
        return "the optimizer's state is sharded"
    if "bit" in name and importlib.util.find_spec("bitsandbytes") is None:
        return "bitsandbytes is not installed"
    args.optim = type(args.optim)(name)
    return None


_SWITCHES: dict[str, _Switch] = {
    "gradient_checkpointing": _checkpoint,
    "eval_accumulation": _gather_on_host,
    "eval_batch": _set_eval_batch,
    "micro_batch": _split_batch,
    "chunked_loss": _chunk_loss,
    "optimizer": _set_optimizer,
}


@guarded
def _set_all(wanted: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    for key, value in wanted.items():
        reason = _SWITCHES[key](given, value) if given.get("args") else "the Trainer is given no arguments"
        if reason:
            outcomes.declined(key, "", reason)
        elif key != "chunked_loss":  # a trainer may never call it
            outcomes.applied(key)


def _build(wanted: Mapping[str, Any], proceed: Interceptor, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    _set_all(wanted, {**dict(zip(("model", "args"), args)), **kwargs})
    return proceed(trainer, *args, **kwargs)


INTEGRATION = Integration(switches={"transformers.trainer:Trainer.__init__": _build})
