"""What a block's result depends on besides its inputs, captured so that it can be run again in the same way."""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
import sys
from typing import Any, Callable, Iterator, NamedTuple

import torch

from ..compat.autograd import KERNEL_SWITCHES
from ..compat.modules import attributes_with, buffers_of, parameters_of
from .effects import is_copied


class _Stream(NamedTuple):
    """A source of random numbers."""

    get: Callable[[], Any]
    put: Callable[[Any], None]
    on_host: bool = True


class ForwardState:
    def __init__(self, modules: list[Any], devices: set[Any]) -> None:
        self._random = [(stream, stream.get()) for stream in _streams(devices)]
        self._autocast = {device: _autocast_of(device) for device in ("cpu", "cuda")}
        self._switches = [get() for get, _ in KERNEL_SWITCHES]
        self._device = torch.cuda.current_device() if torch.cuda.is_initialized() else -1
        self._attributes = [(module, _attributes_of(module)) for module in modules]
        weights = [each for module in modules for each in parameters_of(module).values() if each is not None]
        self._weights = [(each, each.requires_grad) for each in weights]

    def settle(self) -> bool:
        """After the block has run: keep only the streams that it drew from. Tells whether all threads share one."""
        self._random = [(stream, state) for stream, state in self._random if not _same(stream.get(), state)]
        return any(stream.on_host for stream, _ in self._random)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """A context in which the block runs as it first did.

        Afterwards, all is as it was before: running statistics and counters are advanced only in copies.
        """
        with contextlib.ExitStack() as stack:
            for stream, state in self._random:
                stack.callback(stream.put, stream.get())
                stream.put(state)
            for (get, put), value in zip(KERNEL_SWITCHES, self._switches):
                if get() != value:
                    stack.callback(put, not value)
                    put(value)
            for module, attributes in self._attributes:
                stack.callback(object.__setattr__, module, "__dict__", vars(module))
                object.__setattr__(module, "__dict__", attributes)
            for weight, required in self._weights:
                if weight.requires_grad != required:
                    stack.callback(weight.requires_grad_, not required)
                    weight.requires_grad_(required)
            for device, (enabled, dtype) in self._autocast.items():
                if enabled or _autocast_of(device)[0]:
                    stack.enter_context(torch.autocast(device, dtype, enabled))
            stack.enter_context(torch.cuda.device(self._device))
            stack.enter_context(torch.enable_grad())
            yield


def _attributes_of(module: Any) -> dict[str, Any]:
    buffers = {name: each.clone() if is_copied(each) else each for name, each in buffers_of(module).items()}
    return attributes_with(module, buffers)


def _streams(devices: set[Any]) -> list[_Stream]:
    streams = [_Stream(torch.get_rng_state, torch.set_rng_state), _Stream(random.getstate, random.setstate)]
    numpy = sys.modules.get("numpy.random")
    if numpy is not None:
        streams.append(_Stream(lambda: pickle.dumps(numpy.get_state()), lambda s: numpy.set_state(pickle.loads(s))))
    for device in devices:
        get, put = torch.cuda.get_rng_state, torch.cuda.set_rng_state
        streams.append(_Stream(functools.partial(get, device), functools.partial(put, device=device), on_host=False))
    return streams


def _same(state: Any, other: Any) -> bool:
    return torch.equal(state, other) if isinstance(state, torch.Tensor) else state == other


def _autocast_of(device: str) -> tuple[bool, Any]:
    if hasattr(torch, "get_autocast_dtype"):
        return torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    if device == "cpu":
        return torch.is_autocast_cpu_enabled(), torch.get_autocast_cpu_dtype()
    return torch.is_autocast_enabled(), torch.get_autocast_gpu_dtype()
