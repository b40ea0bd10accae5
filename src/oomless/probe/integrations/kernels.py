"""Hugging Face kernels, which fetches compiled kernels from the Hub."""

from __future__ import annotations

from typing import Any

from ..channel import emit
from ..events.weights import KernelLeftOut
from ..hooks.patch import Interceptor
from . import Integration


class KernelUnreachableError(FileNotFoundError):
    """Its callers take this for a kernel without a build for the machine, and use PyTorch's operators."""


def causes(error: BaseException | None) -> list[BaseException]:
    return [] if error is None else [error, *causes(error.__cause__ or error.__context__)]


def _get_kernel(proceed: Interceptor, repo_id: str, *args: Any, **kwargs: Any) -> Any:
    try:
        return proceed(repo_id, *args, **kwargs)
    except Exception as error:
        if not any(isinstance(each, OSError) and not isinstance(each, FileNotFoundError) for each in causes(error)):
            raise
        emit(KernelLeftOut(repo_id))
        raise KernelUnreachableError(repo_id) from error


INTEGRATION = Integration(
    stand_ins=dict.fromkeys(("kernels._internals.load:get_kernel", "kernels.utils:get_kernel"), _get_kernel)
)
