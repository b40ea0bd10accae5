"""The environment variables that configure PyTorch's CUDA allocator."""

from __future__ import annotations

from typing import Mapping

VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")  # torch reads the first that is set
EXPANDABLE = "expandable_segments:True"


def current(environment: Mapping[str, str]) -> tuple[str, str]:
    """The variable in force, and its options without spaces."""
    name = next((name for name in VARIABLES if name in environment), VARIABLES[0])
    return name, environment.get(name, "").replace(" ", "").strip(",")


def with_expandable_segments(environment: Mapping[str, str]) -> dict[str, str]:
    """The variable to set. There is none where the user has decided, or has chosen another allocator."""
    name, options = current(environment)
    if "expandable_segments:" in options or "backend:cudaMallocAsync" in options:
        return {}
    return {name: f"{options},{EXPANDABLE}" if options else EXPANDABLE}
