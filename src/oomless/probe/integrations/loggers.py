"""Libraries for logging, plotting, progress bars and settings."""

from __future__ import annotations

from . import Integration

INTEGRATION = Integration(
    host_only=(
        *("wandb", "tensorboard", "tensorboardX", "mlflow", "comet_ml", "neptune", "clearml", "aim", "swanlab"),
        *("trackio", "visdom", "loguru", "tqdm", "rich", "matplotlib", "seaborn", "plotly", "PIL", "cv2", "imageio"),
        *("omegaconf", "yacs", "ml_collections", "yaml", "pandas", "scipy", "sklearn", "huggingface_hub", "datasets"),
    )
)
