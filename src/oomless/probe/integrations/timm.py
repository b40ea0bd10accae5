"""timm."""

from __future__ import annotations

from typing import Any

from ..hooks.patch import Interceptor
from . import Integration


def _load_pretrained(proceed: Interceptor, model: Any, pretrained_cfg: Any = None, *args: Any, **kwargs: Any) -> None:
    """Leave the model's own weights in place of those that cannot be downloaded."""
    from ..rehearse import weights

    try:
        proceed(model, pretrained_cfg, *args, **kwargs)
    except OSError:
        config = pretrained_cfg or model.pretrained_cfg
        if config.get("file") and config.get("source") != "local-dir":  # the job names a file of its own
            raise
        placeholders = weights.Placeholders()
        placeholders.url = str(config.get("file") or config.get("hf_hub_id") or config.get("url"))
        placeholders.fill(model.state_dict())  # which takes the host's memory that the download would


INTEGRATION = Integration(stand_ins={"timm.models._builder:load_pretrained": _load_pretrained})
