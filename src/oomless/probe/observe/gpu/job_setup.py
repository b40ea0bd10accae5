"""Reads how the job is set up: the savings that it already makes, and the options by which it could make more."""

from __future__ import annotations

import argparse
import collections
import os
import re
import sys
from typing import Any, Iterator

import torch

from ... import allocator_settings
from ...events.census import JobOption
from ...guard import guarded
from ...inspect import sites
from .. import libraries, phases
from .blocks import AllocatorBlock

# What a script's flag is for, by its name in lower case.
_ROLES = {
    "batch": r"(per_(device|gpu)_)?(train_|micro_)?(batch(_?size)?|bsz?)(_per_(gpu|device))?",
    "eval_batch": r"(per_(device|gpu)_)?(val|valid|validation|eval|test)_?batch(_?size)?",
    "inputs": r"(model_)?(max_)?(seq(uence)?_?)?len(gth)?|block_size|cutoff_len"
    r"|(img|image|input|crop|max)_?(max)?(size|sz)|resolution",
    "recompute": r"(use_|enable_)?((grad(ient)?_|activation_)checkpoint(ing)?|checkpointing|grad_ckpt)",
    "precision": r"(use_|enable_)?(amp|fp16|bf16|mixed_precision)",
    "optimizer": r"optim(izer)?|use_8bit_adam",
    "adapters": r"(use_)?(lora|peft)",
    "loss": r"(use_)?liger(_kernel)?",
    "tiles": r"(enable_)?vae_(tiling|slicing)",
}
_HALF, _QUANTIZED = (torch.float16, torch.bfloat16), (torch.uint8, torch.int8)
_SMALL_OPTIMIZER = re.compile(r"8bit|4bit|adafactor", re.IGNORECASE)
_SCALARS = (type(None), bool, int, str)


@guarded
def traits(modules: list[Any], settings: list[Any], blocks: list[AllocatorBlock], checkpoints: bool) -> dict[str, bool]:
    sizes: collections.Counter[tuple[str | None, Any]] = collections.Counter()
    for block in blocks:
        sizes[block.category, block.dtype] += block.size

    def share(category: str, dtypes: tuple[Any, ...]) -> float:
        known = {dtype: size for (name, dtype), size in sizes.items() if name == category and dtype}
        return sum(known.get(dtype, 0) for dtype in dtypes) / (sum(known.values()) or 1)

    classes = {base.__name__ for kind in set(map(type, modules)) for base in kind.__mro__}
    optimizers = list(phases.optimizers)
    groups = [group for each in optimizers for group in each.param_groups]
    found = {
        "trains": bool(optimizers or phases.counts.backwards),
        "no_grad": not torch.is_grad_enabled(),
        "half": torch.is_autocast_enabled() or max(share("activations", _HALF), share("parameters", _HALF)) > 0.25,
        "half_weights": share("parameters", _HALF) > 0.5,
        "quantized": share("parameters", _QUANTIZED) > 0.25,
        "lora": any("lora" in name.lower() for name in classes),
        "checkpointing": checkpoints,
        "small_optimizer": any(_SMALL_OPTIMIZER.search(type(each).__name__) for each in optimizers),
        "fused_optimizer": any(group.get("fused") or group.get("foreach", False) is False for group in groups),
        "fsdp": bool(classes & {"FSDPModule", "FullyShardedDataParallel"}),
        "data_parallel": "DataParallel" in classes,
        "expandable": allocator_settings.EXPANDABLE in allocator_settings.current(os.environ)[1],
    }
    for name, holds in libraries.ask(libraries.traits, [*settings, *optimizers]):
        found[name] = found.get(name, False) or bool(holds)
    return found


@guarded
def options(settings: list[Any]) -> list[JobOption]:
    """The script's flags, and then its libraries' options."""
    found = list(_flags(settings))
    for role, (name, value) in dict(libraries.ask(libraries.options, settings)).items():
        if type(value) in _SCALARS:
            is_given = _is_given(f"--{name}")
            site = None if is_given else sites.line_matching(rf"\b{name}[\"']?\s*[=:]")
            found.append(JobOption(role, f"--{name}" if is_given else name, value, site, is_given))
    return found


def _flags(settings: list[Any]) -> Iterator[JobOption]:
    parsers = [each for each in settings if type(each) is argparse.ArgumentParser]
    parsed = {
        name: value for each in settings if isinstance(each, argparse.Namespace) for name, value in vars(each).items()
    }
    for name, value in parsed.items():
        role = next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, name.lower())), None)
        if role and type(value) in _SCALARS:
            pattern = rf"--{name.replace('_', '[-_]')}(?![\w-])"
            site = sites.line_matching(pattern)
            texts = [site.source] if site else [*sys.argv, *(parser.format_usage() for parser in parsers)]
            if flag := re.search(pattern, " ".join(texts)):
                yield JobOption(role, flag[0], value, site, _is_given(flag[0]))


def _is_given(flag: str) -> bool:
    return any(str(word).partition("=")[0] == flag for word in sys.argv)
