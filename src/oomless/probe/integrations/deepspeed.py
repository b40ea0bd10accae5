"""DeepSpeed."""

from __future__ import annotations

from . import Integration

INTEGRATION = Integration(rank_launchers=("deepspeed/launcher/launch.py",), trainers=("deepspeed",))
