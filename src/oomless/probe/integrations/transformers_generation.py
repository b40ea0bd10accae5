"""Hugging Face `generate`, which is moved on to its last tokens once it has made its first."""

from __future__ import annotations

from types import FrameType
from typing import Any

import torch

from ..channel import emit
from ..compat.variables import local_variables, set_variable
from ..events.loops import LoopCut
from ..hooks.patch import Interceptor
from ..inspect import sites
from . import Integration

_FIRST, _LAST = 3, 3  # tokens that are made
_LEAST = 8  # that are worth leaving out
_GROWING_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer")
_COLLECTED = ("scores", "all_scores", "raw_logits", "decoder_attentions", "decoder_hidden_states", "streamer")
_SEEN = "_oomless_tokens"  # counted on the stopping criteria, which each call builds anew

_reported: set[Any] = set()


def _after_token(proceed: Interceptor, model: Any, outputs: Any, model_kwargs: Any, *args: Any, **kwargs: Any) -> Any:
    from ..rehearse import budget
    from ..rehearse.timing import tally

    model_kwargs = proceed(model, outputs, model_kwargs, *args, **kwargs)
    frame = next(sites.frames())
    if not budget.cuts_inner_loops() or frame.f_code.co_name not in ("_sample", "_beam_search"):
        return model_kwargs
    loop = local_variables(frame)
    criteria = loop["stopping_criteria"]
    seen = vars(criteria)[_SEEN] = vars(criteria).get(_SEEN, 0) + 1
    length = loop["cur_len"] if "running_sequences" in loop else loop["input_ids"].shape[-1]
    count = (criteria.max_length or 0) - length - _LAST
    layers = _cache_layers(model_kwargs)
    if seen != _FIRST or count < _LEAST or layers is None or any(loop.get(name) is not None for name in _COLLECTED):
        return model_kwargs
    _report(frame, seen, seen + count + _LAST)
    tally.repeat_latest(count)
    for layer in layers:
        layer.update(_last_repeated(layer.keys, count, -2), _last_repeated(layer.values, count, -2))
    _lengthen_tokens(frame, loop, count)
    masks = {name: each.shape[-1] for name, each in model_kwargs.items() if torch.is_tensor(each) and "mask" in name}
    kept = {name: each for name, each in model_kwargs.items() if name == "token_type_ids" and each is not None}
    model_kwargs = proceed(model, outputs, model_kwargs, *args, **{**kwargs, "num_new_tokens": count})
    # Some releases lengthen a mask by one token at a time, and all repeat only as many token types as there are.
    short = {name: model_kwargs[name] for name, before in masks.items() if model_kwargs[name].shape[-1] == before + 1}
    model_kwargs.update({name: _lengthened(each, count - 1) for name, each in short.items()})
    model_kwargs.update({name: _lengthened(each, count) for name, each in kept.items()})
    return model_kwargs


def _cache_layers(model_kwargs: dict[str, Any]) -> list[Any] | None:
    """The layers of the cache that grow with each token. None if the cache is of a kind that is not known here."""
    caches = [each for each in model_kwargs.values() if type(each).__name__.endswith("Cache")]
    if not caches:
        return None if model_kwargs.get("use_cache") else []
    layers = getattr(getattr(caches[0], "self_attention_cache", caches[0]), "layers", None)
    is_known = layers and all(type(each).__name__ in _GROWING_LAYERS for each in layers)
    if len(caches) > 1 or not is_known or getattr(caches[0], "offloading", False):
        return None
    return [each for each in layers or () if each.keys is not None and each.keys.numel()]


def _last_repeated(tensor: Any, count: int, dim: int) -> Any:
    shape = list(tensor.shape)
    shape[dim] = count
    return tensor.narrow(dim, -1, 1).expand(shape)


def _lengthened(tensor: Any, count: int) -> Any:
    return torch.cat([tensor, _last_repeated(tensor, count, -1)], -1)


def _lengthen_tokens(frame: FrameType, loop: dict[str, Any], count: int) -> None:
    if "running_sequences" not in loop:
        set_variable(frame, "input_ids", _lengthened(loop["input_ids"], count))
        return
    length = loop["cur_len"]
    for name, end in (("running_sequences", length), ("running_beam_indices", length - loop["decoder_prompt_len"])):
        loop[name][..., end : end + count] = loop[name][..., end - 1 : end].clone()
    set_variable(frame, "cur_len", length + count)


def _report(frame: FrameType, ran: int, length: int) -> None:
    if frame.f_code not in _reported:
        _reported.add(frame.f_code)
        emit(LoopCut(sites.describe(frame), False, ran, length, settled=True))


INTEGRATION = Integration(
    stand_ins={"transformers.generation.utils:GenerationMixin._update_model_kwargs_for_generation": _after_token}
)
