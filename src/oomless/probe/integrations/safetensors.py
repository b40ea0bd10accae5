"""safetensors."""

from __future__ import annotations

from . import Integration

INTEGRATION = Integration(
    host_only=("safetensors.torch:save_file", "safetensors.torch:save_model"),
    checkpoint_loaders=("safetensors.torch:load_file",),
    checkpoint_savers=("safetensors.torch:save_file",),
)
