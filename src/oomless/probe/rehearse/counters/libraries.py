"""Which code the recorder follows, and what is known of the code that it does not."""

from __future__ import annotations

import functools
import inspect
import sys
import sysconfig
import types
from typing import Any

from ...inspect import sites
from .attributes import is_cython_function
from .outline import outline_of

# Integrations add to these.
host_only: set[str] = set()  # packages, and functions as "module:Class.method", that allocate nothing on a GPU
trainers: set[str] = set()  # packages whose own branches on measured figures are known to allocate nothing
# Variables and attributes that are taken for counters from the start, which saves recording paths again.
counters: set[str] = {"epoch"}
opaque: set[str] = set()  # functions, as "package/file:name", that have nothing to do with counters
at_work: set[str] = set()  # packages that are followed even where code that is not followed calls them
called: set[str] = set()  # those that a followed statement has called, likewise

_NOT_FOLLOWED = ("torch", "numpy", "torchvision", "torchaudio", "torchdata", "triton", "einops", "typing_extensions")
_OPAQUE = ("<module>", "__torch_function__", "__torch_dispatch__")
_SCHEDULERS = "/torch/optim/lr_scheduler.py"
_TORCH_HOST_ONLY = {
    *("save", "is_tensor", "is_grad_enabled", "manual_seed", "get_rng_state", "get_rng_state_all", "no_grad"),
    *("state_dict", "zero_grad", "train", "eval", "parameters", "named_parameters", "modules", "named_modules"),
    *("barrier", "get_rank", "get_world_size", "is_initialized", "is_available", "destroy_process_group"),
    *("all_reduce", "broadcast", "get_scale", "set_epoch", "clip_grad_norm_", "clip_grad_value_"),
}
_TORCH_HOST_MODULES = ("torch.optim.lr_scheduler", "torch.utils.tensorboard", "torch.cuda", "torch.profiler")
_PURE_MODULES = ("math", "bisect", "_bisect", "operator", "_operator", "statistics")
_PURE_BUILTINS = (abs, all, any, bool, divmod, float, int, len, max, min, pow, range, round, sorted, sum, tuple, list)
_PURE_ARRAY_FUNCTIONS = {
    *("clip", "interp", "searchsorted", "digitize", "ceil", "floor", "round", "rint", "minimum", "maximum"),
    *("min", "max", "amin", "amax", "mean", "sum", "prod", "log", "log2", "log10", "exp", "sqrt", "power", "mod"),
    *("sin", "cos", "tanh", "absolute", "array", "asarray", "int32", "int64", "float32", "float64", "remainder"),
}
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_evaluated: dict[int, tuple[types.CodeType, bool]] = {}


@functools.lru_cache(maxsize=None)
def package_of(file: str) -> str:
    """The installed package that a file belongs to, or "" for any other."""
    return file.rpartition("-packages/")[2].partition("/")[0].partition(".")[0] if sites.is_installed(file) else ""


def is_scheduler(code: types.CodeType) -> bool:
    return code.co_filename.endswith(_SCHEDULERS)


def may_be_followed(code: types.CodeType) -> bool:
    """Whether it is of a library other than those that the recorder takes as given."""
    package = package_of(code.co_filename)
    is_given = package in _NOT_FOLLOWED and not is_scheduler(code)
    return bool(package) and not is_given and not sites.is_probe(code.co_filename)


def is_followed(code: types.CodeType) -> bool:
    """Whether its statements are evaluated. Of a progress bar, only the iteration is."""
    if sites.is_user(code.co_filename):
        return True
    return may_be_followed(code) and (not _is_host_only_package(package_of(code.co_filename)) or is_progress_bar(code))


def is_progress_bar(code: types.CodeType) -> bool:
    return code.co_name in ("__iter__", "__next__") and _is_host_only_package(package_of(code.co_filename))


def _is_host_only_package(package: str) -> bool:
    return package in host_only or (package not in at_work and package != "torch" and not _uses_torch(package))


@functools.lru_cache(maxsize=None)
def _uses_torch(package: str) -> bool:
    """Whether a module of an installed package has imported torch. One that has not cannot allocate through it."""
    file = getattr(sys.modules.get(package), "__file__", None)
    if not file or not sites.is_installed(file):
        return True
    own = [module for name, module in list(sys.modules.items()) if module and name.partition(".")[0] == package]
    names = (each for module in own for each in list(getattr(module, "__dict__", {}).values()))
    imported = (each for each in names if type(each) is types.ModuleType or issubclass(type(each), type))
    homes = (each.__name__ if type(each) is types.ModuleType else each.__module__ for each in imported)
    return any(str(home).partition(".")[0] == "torch" for home in homes)


def learn(package: str) -> None:
    """Note a package that runs the job's loop."""
    if package and package not in at_work and package not in _NOT_FOLLOWED:
        at_work.add(package)
        _evaluated.clear()


def is_evaluated(code: types.CodeType) -> bool:
    """As `is_followed`, but not of a library's model, which is large and has no counters."""
    if id(code) not in _evaluated:
        is_own = sites.is_user(code.co_filename)
        is_wanted = is_followed(code) and (is_own or not is_opaque(code))
        is_plain = not code.co_flags & _ASYNCHRONOUS and code.co_name not in ("__getattribute__", "__setattr__")
        _evaluated[id(code)] = code, is_wanted and is_plain and outline_of(code) is not None
    return _evaluated[id(code)][1]


def is_opaque(code: types.CodeType) -> bool:
    """Whether no library code is followed below a library's function."""
    name = f"{code.co_filename.rpartition('-packages/')[2][:-3]}:{code.co_name}"
    return is_model(code) or code.co_name in _OPAQUE or name in opaque


def is_model(code: types.CodeType) -> bool:
    """Whether it runs a model, whose loops are over layers or tokens and always run in full."""
    return code.co_name in ("forward", "backward", "generate")


def module_of(function: Any) -> str:
    """The name of the module that defines a function, a method or a class."""
    function = getattr(function, "__func__", function)
    if isinstance(function, (types.BuiltinFunctionType, types.MethodDescriptorType)) and not function.__module__:
        holder = getattr(function, "__self__", None)
        return str((getattr(function, "__objclass__", None) or type(holder)).__module__)
    is_named = isinstance(function, (types.FunctionType, types.BuiltinFunctionType, type))
    is_named = is_named or is_cython_function(function)
    return str((function if is_named else type(function)).__module__)


@functools.lru_cache(maxsize=None)
def _is_standard(package: str) -> bool:
    module = sys.modules.get(package)
    file = getattr(module, "__file__", None)
    if file is None:
        return package in sys.builtin_module_names
    return file.startswith(sysconfig.get_path("stdlib")) and not sites.is_installed(file)


def is_host_only(function: Any) -> bool:
    """Whether calling it allocates nothing on a GPU, by the library that it belongs to."""
    module = module_of(function)
    package = module.partition(".")[0]
    name = getattr(function, "__name__", "") if callable(function) and _is_routine(function) else ""
    if package == "torch":
        return name in _TORCH_HOST_ONLY or module.startswith(_TORCH_HOST_MODULES)
    if package in ("copy", "functools", "threading", "concurrent"):  # they copy tensors, or call what they are given
        return False
    is_declared = _is_host_only_package(package) or (bool(name) and f"{module}:{function.__qualname__}" in host_only)
    return is_declared or package == "numpy" or _is_standard(package)


def _is_routine(function: Any) -> bool:
    return isinstance(function, (types.FunctionType, types.MethodType, types.BuiltinFunctionType, type))


def is_pure(function: Any) -> bool:
    """Whether its result follows from plain arguments alone, so that a forecast may call it."""
    if any(function is each for each in _PURE_BUILTINS):
        return True
    module = module_of(function)
    if module.partition(".")[0] == "numpy" and not module.startswith("numpy.random"):
        return getattr(function, "__name__", "") in _PURE_ARRAY_FUNCTIONS
    return module in _PURE_MODULES
