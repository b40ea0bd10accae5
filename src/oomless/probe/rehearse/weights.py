"""Stands in for pretrained weights that are not on disk. Only their shapes and types bear on memory."""

from __future__ import annotations

import atexit
import collections
import json
import os
import shutil
import tempfile
from typing import Any, Callable, Mapping
from urllib.error import HTTPError, URLError

import torch

from ..channel import emit
from ..events.weights import WeightsReplaced
from ..guard import guarded
from ..hooks import targets
from ..hooks.patch import Interceptor
from ..inspect import sites
from ..settings import Settings

StateDict = Mapping[str, Any]
# Integrations add functions that are given a URL, and return a state dict of the right shapes if they know them.
by_url: list[Callable[[str], StateDict | None]] = []

_SAFETENSORS_TYPES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint8": "U8",
    "bool": "BOOL",
}


class Placeholders(collections.OrderedDict):  # type: ignore[type-arg]
    """A state dict that could not be downloaded. It takes the shapes of the module that it is loaded into."""

    url = ""
    device: Any = None

    def __missing__(self, key: Any) -> Placeholders:
        """Take any key that it lacks for a wrapper around the weights, as in `checkpoint["model"]`."""
        if self:
            raise KeyError(key)
        return self

    def fill(self, like: StateDict) -> None:
        for name, value in like.items():
            self[name] = value.detach().to(self.device or "cpu", copy=True) if torch.is_tensor(value) else value
        report(self.url, self)


def install(settings: Settings) -> None:
    targets.LOAD_FROM_URL.intercept(_load_from_url)
    targets.LOAD_STATE_DICT.intercept(_load_state_dict)


def report(source: str, weights: StateDict | None) -> None:
    tensors = [each for each in (weights or {}).values() if torch.is_tensor(each)]
    size = sum(each.numel() * each.element_size() for each in tensors) if weights else None
    emit(WeightsReplaced(source, size, sites.user_site()))


def _load_from_url(
    proceed: Interceptor, url: str, model_dir: Any = None, map_location: Any = None, *args: Any, **kwargs: Any
) -> Any:
    try:
        return proceed(url, model_dir, map_location, *args, **kwargs)
    except URLError as error:
        if isinstance(error, HTTPError) or not url.startswith(("http:", "https:")):
            raise  # the real run would get the same answer
    made = Placeholders()
    made.url, made.device = url, map_location if isinstance(map_location, (str, torch.device)) else None
    made.fill(next(filter(None, (guarded(find)(url) for find in by_url)), {}))
    return made


def _load_state_dict(proceed: Interceptor, module: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(state_dict, Placeholders) and not state_dict:
        state_dict.fill(module.state_dict())
    return proceed(module, state_dict, *args, **kwargs)


def empty_safetensors(source: str, weights: StateDict) -> str:
    """The path of a file of zeros in the shapes of `weights`. It takes no disk, and is mapped like the real one."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in sorted(weights.items(), key=lambda item: -item[1].element_size()):  # which aligns them all
        start, end = end, end + tensor.numel() * tensor.element_size()
        kind = _SAFETENSORS_TYPES[str(tensor.dtype).rpartition(".")[2]]
        header[name] = {"dtype": kind, "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder, owner = tempfile.mkdtemp(prefix="oomless-weights-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    path = os.path.join(folder, "model.safetensors")
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    report(source, weights)
    return path
