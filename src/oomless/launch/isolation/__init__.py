"""Keeps a rehearsal away from the user's files, the network and real GPUs. See docs/isolation.md."""

from oomless.launch.isolation.sandbox import Sandbox
from oomless.launch.isolation.trees import remove_tree

__all__ = ["Sandbox", "remove_tree"]
