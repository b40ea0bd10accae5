"""Tells the errors that shortening a loop can cause from those that are the job's own.

A cut leaves fewer results, lower counts, fewer files and names not yet set. It changes no type, signature or device.
An error that is not known to be of the second sort is taken to be of the first.
"""

from __future__ import annotations

import re

from ..probe.events.process import Crash
from ..record.model import Record
from .crashes import fatal_crashes, lost_a_peer

_OWN_TYPES = (
    "ImportError", "ModuleNotFoundError", "SyntaxError", "IndentationError", "NotImplementedError", "PicklingError",
    "UnpicklingError", "PermissionError", "IsADirectoryError", "UnicodeEncodeError",
)  # fmt: skip
_OWN_MESSAGES = re.compile(
    "|".join(
        (
            # Signatures
            r"got an unexpected keyword argument|got multiple values for|missing \d+ required",
            r"takes (from )?\w+ (to \d+ )?(positional )?arguments? but",
            # Types
            r"is not JSON serializable|[Cc]an(no|')t (pickle|get local object)|object is not callable",
            r"unsupported format string passed to|Unknown format code|Got unsupported ScalarType",
            r"[Ee]xpected (scalar type|m\w+ and m\w+ to have the same dtype)|must have the same dtype",
            r"Input type .* and (weight|bias) type|not implemented for '\w+'|Found dtype \w+ but expected",
            # Devices and autograd
            r"[Ee]xpected all tensors to be on the same device|can't convert cuda\S* device type tensor to numpy",
            r"Can't call numpy\(\) on Tensor that requires grad",
            # Weights against a checkpoint or an input
            r"(Missing|Unexpected) key\(s\) in state_dict|Given groups=\d+, weight of size|Given normalized_shape=",
        )
    )
)
_LAYER_INPUT = re.compile(r"shapes cannot be multiplied")


def may_follow_from_a_cut(record: Record) -> bool:
    """Whether the error that ended the job may. An exit status by itself may."""
    first = sorted(fatal_crashes(record), key=lost_a_peer)[:1]
    return not (first and is_independent_of_cuts(first[0]))


def is_independent_of_cuts(crash: Crash) -> bool:
    if "NoneType" in crash.message:  # what a step that was left out would have set
        return False
    in_a_layer = bool(crash.stack) and "/torch/nn/modules/" in crash.stack[0].file
    by_message = _OWN_MESSAGES.search(crash.message) or (in_a_layer and _LAYER_INPUT.search(crash.message))
    return crash.type in _OWN_TYPES or crash.never_set or bool(by_message)
