"""safetensors."""

from __future__ import annotations

from . import Integration

INTEGRATION = Integration(
    checkpoint_loaders=("safetensors.torch:load_file",), checkpoint_savers=("safetensors.torch:save_file",)
)
