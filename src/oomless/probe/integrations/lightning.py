"""Lightning, under both of its names."""

from __future__ import annotations

from . import Integration

INTEGRATION = Integration(
    early_stopping={
        f"{package}.callbacks.early_stopping:EarlyStopping._evaluate_stopping_criteria": lambda verdict, *_: verdict[0]
        for package in ("lightning.pytorch", "pytorch_lightning")
    }
)
