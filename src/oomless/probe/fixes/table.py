"""The one table of fixes. It needs no torch, so that plans, searches and reports read it too.

To add a fix: a row here, a field of `record.plan.Plan`, and the module that applies it.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple


class FixSpec(NamedTuple):
    kind: Literal["flag", "size", "count", "name", "blocks", "sites"]  # of its value in a plan
    part: (
        str | None
    )  # the module beside this one that applies it; None for a trainer's switch, which its integration sets
    summary: str  # in a report. {value} is a site, a size or a number of blocks
    comment: str  # in a plan's file
    applied: str = ""  # a report's note, from the {target}, {size} and {detail} of its FixApplied event
    same_results: bool = True

    @property
    def is_list(self) -> bool:
        return self.kind in ("blocks", "sites")


# By the plan's key, in the order in which a report lists them.
FIXES = {
    "drop_graph": FixSpec(
        "sites",
        "passes",
        "Drop the unused graph at {value}",
        "Models in eval mode save nothing for backward at these lines.",
        "The graph at {target} was dropped.",
    ),
    "load_to_cpu": FixSpec(
        "sites",
        "checkpoints",
        "Load the checkpoint at {value} to the CPU",
        "Tensors loaded at these lines stay in CPU RAM until they are needed on a GPU.",
        "{size} loaded at {target} stayed in CPU RAM until it was needed.",
    ),
    "expandable_segments": FixSpec(
        "flag",
        "limits",
        "Turn on the allocator's expandable segments",
        "Lets the allocator grow its segments, so that reserved memory is not stranded.",
    ),
    "raise_descriptor_limit": FixSpec(
        "flag",
        "limits",
        "Raise the limit on open files",
        "Raises the limit on open files to the hard limit.",
        "The limit on open files was raised {detail}.",
    ),
    "share_datasets": FixSpec(
        "flag",
        "datasets",
        "Keep one copy of the dataset's containers on each machine",
        "Keeps one copy of the dataset's large lists and dicts on each machine.",
        "{target} is shared as one copy of {size}{comma}{detail}.",
    ),
    "keep_cuda_out_of_workers": FixSpec(
        "flag",
        "worker_tensors",
        "Keep the dataset's CUDA tensors out of its workers",
        "Workers get no CUDA tensors, and so open no CUDA context.",
        "Workers were not given {detail} ({size}) that the dataset holds.",
    ),
    "recompute": FixSpec(
        "blocks",
        "passes",
        "Use activation checkpointing on {value}",
        "Activation checkpointing: these blocks save only their inputs, and run again in backward.",
    ),
    "offload_above": FixSpec(
        "size",
        "passes",
        "Move saved activations to CPU RAM while a GPU holds over {value}",
        "While a GPU holds more than this, saved activations go to CPU RAM.",
    ),
    "gradient_checkpointing": FixSpec(
        "flag", None, "Set the Trainer's gradient_checkpointing=True", "Sets that option of the Hugging Face Trainer."
    ),
    "eval_accumulation": FixSpec(
        "flag",
        None,
        "Set the Trainer's eval_accumulation_steps=1",
        "The Trainer gathers evaluation's outputs in CPU RAM.",
    ),
    "eval_batch": FixSpec(
        "count",
        None,
        "Set the Trainer's per_device_eval_batch_size={value}",
        "The Trainer's batch in evaluation. Metrics may change.",
        same_results=False,
    ),
    "micro_batch": FixSpec(
        "count",
        None,
        "Set the Trainer's per_device_train_batch_size={value}, and accumulate to the same total",
        "The Trainer's batch, with more of them to each step. Results may change.",
        same_results=False,
    ),
    "chunked_loss": FixSpec(
        "flag",
        None,
        "Compute the language model's loss in chunks",
        "The loss never holds all logits in float32. Results may change by rounding.",
        same_results=False,
    ),
    "optimizer": FixSpec(
        "name",
        None,
        'Set the Trainer\'s optim="{value}"',
        "In place of the Trainer's Adam. Results change.",
        same_results=False,
    ),
}
OPTIMIZERS = ("adamw_bnb_8bit", "paged_adamw_8bit", "paged_adamw_32bit", "adafactor")


def is_on(value: Any) -> bool:
    """Whether a plan's value for a fix asks for it."""
    return bool(value) or type(value) is int  # a budget may be zero
