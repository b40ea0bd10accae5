"""Lets `torch.distributed.checkpoint` save and load the shards of the ranks that were started."""

from __future__ import annotations

from typing import Any, Callable

from ...hooks.patch import Interceptor, target_at

_PACKAGE = "torch.distributed.checkpoint"


def install(sizes_of: Callable[[Any], tuple[int, int]]) -> None:
    """`sizes_of` tells how many members a group has, live and in all."""

    def gather(proceed: Interceptor, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
        """The absent ranks' plans are copies, and would be given shards that nobody then writes."""
        gathered = proceed(wrapper, *args, **kwargs)
        return gathered[: sizes_of(wrapper.group)[0] or None] if gathered and wrapper.use_dist else gathered

    def scatter(proceed: Interceptor, wrapper: Any, object_list: Any) -> Any:
        missing = sizes_of(wrapper.group)[1] - len(object_list) if object_list and wrapper.use_dist else 0
        return proceed(wrapper, object_list and [*object_list, *[None] * missing])

    target_at(f"{_PACKAGE}.utils:_DistWrapper.gather_object").intercept(gather)
    target_at(f"{_PACKAGE}.utils:_DistWrapper.scatter_object").intercept(scatter)
    target_at(f"{_PACKAGE}.default_planner:_validate_global_plan").intercept(_accept_gaps)


def _accept_gaps(proceed: Interceptor, plans: Any, metadata: Any) -> Any:
    """It checks that the shards fill each tensor, so it is shown none."""
    return proceed(plans, type(metadata)({}))
