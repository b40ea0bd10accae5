"""Keeps a rehearsal away from the user's files, the network and real GPUs. See docs/isolation.md."""

from .sandbox import Sandbox
from .trees import remove_tree

__all__ = ["Sandbox", "remove_tree"]
