"""Libraries for logging, plotting, progress bars and settings."""

from __future__ import annotations

from . import Integration

INTEGRATION = Integration(
    host_only=(
        *("wandb", "tensorboard", "tensorboardX", "mlflow", "comet_ml", "neptune", "clearml", "aim", "swanlab"),
        *("trackio", "visdom", "loguru", "tqdm", "rich", "matplotlib", "seaborn", "plotly", "PIL", "cv2", "imageio"),
        *("omegaconf", "yacs", "ml_collections", "yaml", "pandas", "scipy", "sklearn", "huggingface_hub", "datasets"),
    ),
    opaque=(
        *(f"matplotlib.pyplot:{name}" for name in ("subplots", "colorbar", "imshow")),
        *(f"matplotlib.figure:Figure.{name}" for name in ("draw", "savefig", "tight_layout")),
    ),
    # Without TensorFlow, it works out the checksum of each logged picture in Python.
    stand_ins={"tensorboard.compat.tensorflow_stub.pywrap_tensorflow:crc_update": lambda _, crc, _data: crc},
)
