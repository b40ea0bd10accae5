"""Loads checkpoints to the CPU, without changing what the script sees.

A tensor that would have gone to a GPU is lazy: it says that it is there, and its bytes wait in CPU RAM. Copying
from it, as `load_state_dict` does, reads those. Any other use first moves it to its GPU, as loading would have.
"""

from __future__ import annotations

import contextlib
import copy
import gc
import types
from collections import OrderedDict
from typing import Any, Callable

import torch

from ..compat import tensors
from ..compat.tensors import bytes_of, has_one_user, no_subclass_overrides, storage_of, tree_map, untyped, wrapper_like
from ..hooks import signals, targets
from ..inspect.objects import Reached, walk
from ..settings import Settings
from .call_sites import CallSites
from .outcomes import applied, declined
from .saving import TensorLayout, is_ordinary

FIX = "load_to_cpu"
_PROPERTIES = ("shape", "dtype", "device", "is_cuda", "ndim", "layout", "is_sparse", "is_meta", "is_quantized")
_METHODS = ("size", "dim", "numel", "nelement", "element_size", "stride", "is_floating_point", "__len__", "__hash__")


class _Bytes:
    """One storage, which several tensors may view."""

    def __init__(self, host: Any, device: Any) -> None:
        self.data, self.device = host, device

    def __deepcopy__(self, memo: Any) -> _Bytes:
        return _Bytes(self.data.clone(), self.device)


class LazyCudaTensor(torch.Tensor):
    stored_bytes: _Bytes
    stored_layout: TensorLayout
    moved_tensor: Any

    @staticmethod
    def of(stored: _Bytes, like: Any) -> LazyCudaTensor:
        lazy = wrapper_like(LazyCudaTensor, like, stored.device)
        lazy.stored_bytes, lazy.stored_layout, lazy.moved_tensor = stored, TensorLayout(like), None
        return lazy

    def current_values(self) -> Any:
        return self.stored_layout.over(self.stored_bytes.data) if self.moved_tensor is None else self.moved_tensor

    def moved_to_gpu(self) -> Any:
        if self.moved_tensor is None:
            self.stored_bytes.data = self.stored_bytes.data.to(self.stored_bytes.device)
            self.moved_tensor = self.current_values()
        return self.moved_tensor

    def become_ordinary(self) -> Any:
        """Move the tensor to its GPU.

        Where torch allows it, this very object becomes the tensor on the GPU. Otherwise it forwards to that.
        """
        moved = self.moved_to_gpu()
        if has_one_user(moved):
            with contextlib.suppress(AttributeError, RuntimeError), no_subclass_overrides():
                torch.utils.swap_tensors(self, moved)
                vars(moved).clear()
                return self
        return moved

    def __deepcopy__(self, memo: Any) -> Any:
        return LazyCudaTensor.of(copy.deepcopy(self.stored_bytes, memo), self.current_values())

    @classmethod
    def __torch_function__(cls, function: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        asked = getattr(function.__self__, "__name__", "") if name == "__get__" else name
        if asked in (_PROPERTIES if name == "__get__" else _METHODS) and args[0].moved_tensor is None:
            with no_subclass_overrides():
                return function(*args, **kwargs)
        if name == "copy_" and len(args) > 1 and isinstance(args[1], LazyCudaTensor):
            return function(_ordinary(args[0]), args[1].current_values(), *args[2:], **kwargs)
        if (
            name in ("to", "cuda", "cpu")
            and isinstance(args[0], LazyCudaTensor)
            and _leaves(args[0], name, args[1:], kwargs)
        ):
            values = args[0].current_values()
            moved = function(values, *args[1:], **kwargs)
            return moved.clone() if moved is values else moved
        return function(*tree_map(_ordinary, args), **tree_map(_ordinary, kwargs))

    @classmethod
    def __torch_dispatch__(cls, function: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Move lazy operands to the GPU in calls that pass by `__torch_function__`, such as `torch.tensor(lazy)`."""
        args, kwargs = tree_map(
            lambda each: each.moved_to_gpu() if isinstance(each, LazyCudaTensor) else each, (args, kwargs or {})
        )
        return function(*args, **kwargs)


def _ordinary(value: Any) -> Any:
    return value.become_ordinary() if isinstance(value, LazyCudaTensor) else value


def _leaves(lazy: LazyCudaTensor, method: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether the call asks for a copy on another device, which need not pass through the tensor's own."""
    if method == "cpu":
        return True
    target = kwargs.get("device", args[0] if args else "cuda" if method == "cuda" else None)
    return isinstance(target, (str, int, torch.device)) and _indexed(target) != lazy.stored_bytes.device


def _indexed(name: Any) -> Any:
    device = torch.device(name)
    is_vague = device.type == "cuda" and device.index is None
    return torch.device("cuda", torch.cuda.current_device()) if is_vague else device


NEEDS = (tensors.FEATURE,)


def install(plan: dict[str, Any], settings: Settings) -> None:
    sites = CallSites(plan[FIX])

    def load(original: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        site = sites.current()[0]
        if site is None or not torch.cuda.is_available():
            return original(f, map_location, *args, **kwargs)
        start = f.tell() if hasattr(f, "tell") else None
        try:
            return _Loading(map_location).load(lambda where: original(f, where, *args, **kwargs), site)
        except Exception as error:  # if the file is at fault, the script gets torch's own error below
            reason = str(error) if isinstance(error, _Unsuitable) else f"loading it that way raised {error!r:.200}"
        if start is not None:
            f.seek(start)
        loaded = original(f, map_location, *args, **kwargs)
        declined(FIX, site, reason)
        return loaded

    targets.LOAD.intercept(load)
    signals.backward_starting.connect(_restore_data)


class _Data:
    """Stands in for `Tensor.data` from loading until training, as `weight.data = lazy` passes by all overrides."""

    real = torch.Tensor.data

    def __get__(self, tensor: Any, kind: Any = None) -> Any:
        return _Data.real if tensor is None else _Data.real.__get__(tensor)

    def __set__(self, tensor: Any, value: Any) -> None:
        _Data.real.__set__(tensor, _ordinary(value))


def _restore_data() -> None:
    if isinstance(vars(torch.Tensor).get("data"), _Data):
        del torch.Tensor.data


class _Unsuitable(Exception):
    """The checkpoint cannot be loaded lazily, so it is loaded as the script asked."""


class _Loading:
    def __init__(self, map_location: Any) -> None:
        if callable(map_location):
            raise _Unsuitable("its map_location is a function")
        self._map_location = map_location
        self._storages: dict[int, _Bytes] = {}  # by address in CPU RAM
        self._done: dict[int, tuple[Any, Any]] = {}

    def load(self, read: Callable[[Any], Any], site: str) -> Any:
        loaded = read(self._keep_on_host)
        if isinstance(loaded, torch.jit.ScriptModule):
            raise _Unsuitable("it is TorchScript")
        if self._storages:
            loaded = self._lazy(loaded)
            torch.Tensor.data = _Data()
            applied(FIX, site, sum(each.data.numel() for each in self._storages.values()))
        return loaded

    def _keep_on_host(self, storage: Any, location: str) -> Any:
        wanted = self._map_location
        wanted = wanted.get(location, location) if isinstance(wanted, dict) else wanted or location
        device = torch.device(wanted)
        if device.type == "cpu":
            return storage
        if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
            raise _Unsuitable(f"it asks for the device {device}")
        if storage.nbytes() == 0:
            return torch.serialization.default_restore_location(storage, str(device))
        self._storages[storage.data_ptr()] = _Bytes(bytes_of(untyped(storage)), _indexed(device))
        return storage

    def _lazy(self, value: Any) -> Any:
        if id(value) in self._done:
            return self._done[id(value)][1]
        self._done[id(value)] = value, value
        if isinstance(value, torch.Tensor):
            self._done[id(value)] = value, self._lazy_tensor(value)
        elif type(value) is tuple:
            self._done[id(value)] = value, tuple(map(self._lazy, value))
        elif type(value) in (dict, OrderedDict, list):
            for key, part in list(enumerate(value) if isinstance(value, list) else value.items()):
                value[key] = self._lazy(part)
        elif _holds_tensors(value):
            raise _Unsuitable(f"it holds tensors inside a {type(value).__name__}")
        return self._done[id(value)][1]

    def _lazy_tensor(self, tensor: Any) -> Any:
        if not is_ordinary(tensor.data) or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise _Unsuitable("it holds a sparse, quantised or subclassed tensor")
        stored = self._storages.get(storage_of(tensor).data_ptr())
        if stored is None:
            return tensor
        lazy = LazyCudaTensor.of(stored, tensor)
        if type(tensor) is torch.Tensor and not tensor.requires_grad and not vars(tensor):
            return lazy
        tensor.data = lazy.moved_to_gpu()  # autograd must see the real thing
        return tensor


def _holds_tensors(value: Any) -> bool:
    def referents(owner: Reached) -> list[Reached]:
        is_code = isinstance(owner.value, (type, types.ModuleType, types.FunctionType))
        return [] if is_code else [Reached("", part) for part in gc.get_referents(owner.value)]

    found = walk([Reached("", value)], referents)
    return any(isinstance(each.value, torch.Tensor) or torch.is_storage(each.value) for each in found)
