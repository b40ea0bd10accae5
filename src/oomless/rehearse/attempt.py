"""Runs a command once on the virtual GPU, in isolation."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ..launch.channel import Channel
from ..launch.host import HostMonitor
from ..launch.output import logging_to, output_tail
from ..launch.stall import StallClock, StallTimeouts, WithStacks
from ..launch.supervise import Monitor, supervise
from ..launch.tree import ProcessTree, die_with_parent
from ..probe.channel import VARIABLE
from ..probe.events.gpu import OVERDRAFT_BYTES
from ..probe.events.job import JobEnded, JobStarted, JobStopped
from ..probe.settings import Settings, SkipMode
from ..record import layout
from ..record.folder import mark_as_record
from ..sizes import GIB
from ..virtual.machine import SUBSTITUTIONS, VirtualMachine
from .config import RehearsalConfig
from .host_guard import HostGuard
from .hub_relay import hub_relay
from .limits import ScratchLimit, TimeLimit
from .ranks import RankFallback, live_ranks
from .reaper import reaping
from .resume import CheckpointKeeper
from .sandbox import Sandbox
from .slurm import without_slurm
from .virtual_gpus import GpuMonitor

_MOST_SCRATCH = 40 * GIB


class Attempt:
    """One run of the job on virtual GPUs.

    It runs in the rehearsal's own process, whose folder and environment are the job's.
    """

    def __init__(
        self, rehearsal: RehearsalConfig, skip_mode: SkipMode, folder: Path, scratch: Path, progress: Monitor
    ) -> None:
        self._progress, self._relay = progress, ""
        self._rehearsal, self._skip_mode, self._folder, self._scratch = rehearsal, skip_mode, folder, scratch
        for name in ("files", "gpus"):
            (scratch / name).mkdir()
        self._machine = VirtualMachine(rehearsal.gpus, scratch / "gpus") if rehearsal.gpus else None

    def run(self, keep_in: Path | None, start_from: Path | None) -> None:
        rehearsal = self._rehearsal
        with (
            self._channel(self._settings(keep_in is not None)) as channel,
            Sandbox(
                self._scratch / "files",
                writable=[channel.folder, self._scratch / "gpus", *filter(None, [rehearsal.shared_folder])],
                allow_network=rehearsal.allow_network,
                enabled=rehearsal.isolated,
                base=start_from if start_from and start_from.exists() else None,
            ) as sandbox,
        ):
            command = rehearsal.plan.command(rehearsal.command) if rehearsal.plan else rehearsal.command
            channel.emit(self._description(command, sandbox, resumes=start_from is not None))
            monitors = self._monitors(channel, sandbox)
            keeper = CheckpointKeeper(sandbox, channel, keep_in) if keep_in else None
            status = self._run_job(command, channel, sandbox, [*monitors, *filter(None, [keeper])])
            if keeper:
                keeper.keep()
            services = [each for each in sandbox.reached_services() if not self._relay.endswith(f"/{each}")]
            tail = output_tail(self._folder / layout.OUTPUT)
            channel.emit(JobEnded(status, tail, sandbox.refused_connections(), services))

    @contextlib.contextmanager
    def _channel(self, settings: Settings) -> Iterator[Channel]:
        """The channel. The job can really change its folder, so until the end the record holds only a link to it.

        The job may clear a folder that holds the record, as many do with their output folder.
        """
        with contextlib.closing(Channel(self._scratch / "channel", settings)) as channel:
            place = self._folder / layout.NODES / channel.node
            place.parent.mkdir(exist_ok=True)
            with contextlib.suppress(OSError):  # not every file system has links
                place.symlink_to(channel.folder)
            try:
                yield channel
            finally:
                place.unlink(missing_ok=True)
                place.parent.mkdir(parents=True, exist_ok=True)
                mark_as_record(self._folder)  # without isolation, the job may have removed it
                shutil.move(channel.folder, place)
        if channel.has_lost_events:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._scratch))

    def _run_job(self, command: list[str], channel: Channel, sandbox: Sandbox, monitors: list[Monitor]) -> int:
        rehearsal = self._rehearsal
        relay: contextlib.AbstractContextManager[dict[str, str]] = contextlib.nullcontext({})
        relay = hub_relay(rehearsal.environment) if rehearsal.allow_downloads else relay
        log = logging_to(self._folder / layout.OUTPUT)
        with relay as to_the_relay, log as output, reaping(VARIABLE, str(channel.folder)):
            self._relay = to_the_relay.get("HF_ENDPOINT", "")
            environment = {**self._environment(channel), **to_the_relay}
            command, environment = without_slurm(command, environment, self._scratch / "bin", len(rehearsal.gpus))
            command, environment = sandbox.wrap(command, environment)
            tree = ProcessTree(
                command,
                environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
            try:
                return supervise(tree, channel, monitors)
            except KeyboardInterrupt:
                channel.emit(JobStopped("interrupt"))
                return -signal.SIGINT
            finally:
                tree.kill()

    def _settings(self, keeps_checkpoint: bool) -> Settings:
        rehearsal = self._rehearsal
        return Settings(
            rehearsal=True,
            full=rehearsal.full,
            values=rehearsal.values,
            sizes=rehearsal.sizes,
            skip_mode=self._skip_mode,
            seconds=rehearsal.seconds,
            live_ranks=None if rehearsal.all_ranks else live_ranks(rehearsal.gpus),
            pause_at_checkpoint=keeps_checkpoint,
            export_snapshot=rehearsal.export_snapshot,
            record_decisions=bool(os.environ.get("OOMLESS_DEBUG")),
            overdraft_after=rehearsal.overdraft_after,
            estimates_time=rehearsal.estimates_time,
            watches_capacity=rehearsal.watches_capacity,
            measures_host=rehearsal.measures_host,
            shared_folder=str(rehearsal.shared_folder) if rehearsal.shared_folder else None,
            plan=rehearsal.plan.to_settings() if rehearsal.plan else None,
        )

    def _environment(self, channel: Channel) -> dict[str, str]:
        environment = channel.environment({**self._rehearsal.environment, "PYTHONUNBUFFERED": "1"})
        if self._rehearsal.plan:
            environment.update(self._rehearsal.plan.environment(environment))
        if self._rehearsal.values == "all":
            environment["OOMLESS_COPY_LIMIT"] = str(1 << 60)
        if self._machine is None:
            return {**environment, "CUDA_VISIBLE_DEVICES": ""}
        return {**self._machine.environment(environment), "OOMLESS_BLOCKING_SYNC": "1"}  # a spin would take a core

    def _monitors(self, channel: Channel, sandbox: Sandbox) -> list[Monitor]:
        rehearsal = self._rehearsal
        scratch_bytes = rehearsal.scratch_bytes or min(_MOST_SCRATCH, shutil.disk_usage(self._scratch).free // 2)
        monitors: list[Monitor] = [self._progress, ScratchLimit(sandbox, scratch_bytes)]
        device_bytes = self._machine.host_bytes if self._machine else lambda pid: 0
        guard = HostGuard(rehearsal.ram_bytes, rehearsal.finds_need)
        monitors.append(HostMonitor(channel, guard, device_bytes, sandbox.shm_bytes))
        if self._machine:
            monitors.append(GpuMonitor(self._machine, channel))
        if not rehearsal.all_ranks:
            monitors.append(RankFallback())
        patience = StallTimeouts.of_rehearsal(rehearsal.stall_after)
        clock = StallClock(channel, self._folder / layout.OUTPUT, patience, kill=True)
        monitors.append(clock)
        if not rehearsal.full:
            monitors.append(WithStacks(TimeLimit(rehearsal.seconds, is_retry=self._skip_mode != "all"), clock))
        return monitors

    def _description(self, command: list[str], sandbox: Sandbox, resumes: bool) -> JobStarted:
        rehearsal = self._rehearsal
        room = 0 if rehearsal.overdraft_after is None else OVERDRAFT_BYTES
        return JobStarted(
            command,
            os.getcwd(),
            rehearsal=True,
            cards=[dataclasses.replace(gpu.card, capacity_bytes=gpu.capacity_bytes + room) for gpu in rehearsal.gpus],
            spec=rehearsal.spec,
            ram_bytes=rehearsal.ram_bytes,
            full=rehearsal.full,
            resumes=resumes,
            method=[f"Isolation: {sandbox.mechanism}.", *(SUBSTITUTIONS if self._machine else ())],
            plan=dict(rehearsal.plan.remedies()) if rehearsal.plan else {},
            assumed=list(rehearsal.assumed),
        )
