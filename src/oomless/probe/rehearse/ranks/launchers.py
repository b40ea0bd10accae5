"""Makes launchers start only the first ranks of a large job, all on this machine.

Each is told the real size of the world, so it shards and samples as it really would. `fake_ranks.py` lets it do so.
"""

from __future__ import annotations

import dataclasses
import os
from typing import Any, Callable

import torch

from ...channel import emit
from ...events.ranks import LIVE_RANKS, RanksLeftOut
from ...hooks import targets
from ...inspect import sites
from ...settings import Settings
from . import fake_ranks

_Call = Callable[..., Any]
_MOST_VISIBLE = 120  # GPUs, of however many there are
by_subprocess: list[str] = []  # see `Integration.rank_launchers`


@dataclasses.dataclass
class _RankLayout:
    nodes: int
    per_node: int
    live: int
    gpus: list[str]
    is_virtual: bool = False  # each rank sees its GPU alone, as device 0: torchrun's --virtual-local-rank

    @property
    def real(self) -> int:
        return self.nodes * self.per_node

    def variables(self, rank: int) -> dict[str, str]:
        node, local_rank = divmod(rank, self.per_node)
        numbers = {
            "WORLD_SIZE": self.real,
            "ROLE_WORLD_SIZE": self.real,
            "LOCAL_WORLD_SIZE": self.per_node,
            "GROUP_WORLD_SIZE": self.nodes,
        }
        variables = {name: str(number) for name, number in numbers.items()}
        if self.live < self.real:
            variables[LIVE_RANKS] = str(self.live)
        if self.nodes > 1:
            gpus = self.gpus[node * self.per_node :][: self.per_node]
            gpus, local_rank = (gpus[local_rank:][:1], 0) if self.is_virtual else (gpus, local_rank)
            variables.update(GROUP_RANK=str(node), LOCAL_RANK=str(local_rank), CUDA_VISIBLE_DEVICES=",".join(gpus))
        return variables

    def record(self) -> None:
        if self.live < self.real:
            emit(RanksLeftOut(self.live, self.real, min(self.live, self.per_node), self.per_node))


class _Launchers:
    def __init__(self, most: int | None) -> None:
        self._most = most
        self._layout: _RankLayout | None = None

    def launch_agent(self, original: _Call, config: Any, *args: Any, **kwargs: Any) -> Any:
        self._layout = layout = self._lay_out(config.max_nodes, config.nproc_per_node)
        if layout is not None:
            layout.is_virtual = getattr(config, "virtual_local_rank", False)
            layout.record()
            config = dataclasses.replace(config, nproc_per_node=layout.live)
            if layout.nodes > 1:
                config.min_nodes = config.max_nodes = 1
                config.rdzv_backend, config.rdzv_endpoint, config.rdzv_configs = "c10d", "localhost:0", {}
                config.local_addr = "127.0.0.1"
        return original(config, *args, **kwargs)

    def start_ranks(
        self, original: _Call, name: str, entrypoint: Any, args: Any, envs: Any, *rest: Any, **kwargs: Any
    ) -> Any:
        if self._layout is not None:
            for rank, variables in envs.items():
                variables.update(self._layout.variables(rank))
        return original(name, entrypoint, args, envs, *rest, **kwargs)

    def spawn(self, original: _Call, fn: _Call, args: Any = (), nprocs: int = 1, *rest: Any, **kwargs: Any) -> Any:
        layout = None if self._layout or "RANK" in os.environ else self._lay_out(1, nprocs)
        nodes = int(os.environ.get("SLURM_NTASKS", 1)) if os.environ.get(LIVE_RANKS) == "1" else 1
        if nodes > 1 and "RANK" not in os.environ:  # this is the first of srun's tasks, which each start a node's ranks
            layout = self._lay_out(nodes, nprocs)
        if layout is None:
            return original(fn, args, nprocs, *rest, **kwargs)
        layout.record()
        os.environ[LIVE_RANKS] = str(layout.live)
        try:
            return original(fn, args, layout.live, *rest, **kwargs)
        finally:
            del os.environ[LIVE_RANKS]

    def popen(self, original: _Call, process: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
        variables = kwargs.get("env") or {}
        if "LOCAL_RANK" in variables and next(sites.frames()).f_code.co_filename.endswith(tuple(by_subprocess)):
            layout = self._layout or self._lay_out(1, int(variables["WORLD_SIZE"]))
            if layout is not None:
                if self._layout is None:
                    layout.record()
                self._layout = layout
                # The launcher itself may go on as the first rank.
                os.environ[LIVE_RANKS] = variables[LIVE_RANKS] = str(layout.live)
                args = args if int(variables["LOCAL_RANK"]) < layout.live else ["true"]
        original(process, args, *rest, **kwargs)

    def _lay_out(self, nodes: int, per_node: int) -> _RankLayout | None:
        """Choose the live ranks. None where the job is to start as it is, as when ranks lack a GPU."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",") if visible else [str(n) for n in range(torch.cuda.device_count())]
        if len(gpus) < min(per_node, _MOST_VISIBLE):
            return None
        with_a_gpu = per_node * min(nodes, max(len(gpus) // per_node, 1))
        live = min(self._most or with_a_gpu, with_a_gpu)
        return _RankLayout(nodes, per_node, live, gpus) if nodes > 1 or live < per_node else None


def install(settings: Settings) -> None:
    if not torch.distributed.is_available():
        return
    launchers = _Launchers(settings.live_ranks)
    targets.LAUNCH_AGENT.intercept(launchers.launch_agent)
    targets.START_RANKS.intercept(launchers.start_ranks)
    targets.SPAWN.intercept(launchers.spawn)
    targets.POPEN.intercept(launchers.popen)
    fake_ranks.install()
