"""Chooses a mechanism of isolation, and wraps commands in it."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from ...errors import UserError, missing_part
from . import environment
from .layout import BUILT, Mechanism, SandboxLayout, Step
from .namespace import Namespace, overlays_are_faithful
from .redirect import Redirect
from .supervisor import Supervisor
from .trees import copy_tree, remove_tree, tree_bytes

_MECHANISMS = (Namespace.name, Redirect.name)
_LAUNCHER = BUILT / "enter"
_LIBRARY = BUILT / "liboomless-sandbox.so"
_TRIAL_SECONDS = 30


class Sandbox:
    """Runs commands that see their own writes and change none of the user's files, one command at a time.

    `scratch` is a fresh folder, which is removed on leaving. Writes under `writable` are real. `base` is a folder
    made by `freeze`, to start from.
    """

    def __init__(
        self,
        scratch: Path,
        *,
        writable: Sequence[Path],
        allow_network: bool = False,
        enabled: bool = True,
        base: Path | None = None,
    ) -> None:
        scratch = scratch.resolve()
        real = {path.resolve() for path in writable} | {scratch / "notes"}
        self._layout = SandboxLayout(scratch, tuple(sorted(real)), base)
        self._allow_network = allow_network
        self._enabled = enabled
        self._cleanup = ExitStack()
        self._active: tuple[Mechanism, Supervisor] | None = None
        self._network_step: Step = []
        self.mechanism = "none"

    def __enter__(self) -> Sandbox:
        with ExitStack() as cleanup:
            cleanup.callback(remove_tree, self._layout.scratch)
            self._layout.notes.mkdir(parents=True)
            if self._enabled:
                self._choose(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._active = None
        self._cleanup.close()

    def wrap(self, command: list[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The command line and environment to start in the current folder. The process becomes `command`."""
        inner = environment.without_trackers(env, self._layout.notes)
        if not self._active:
            return command, inner
        launcher = self._launcher(*self._active, env, environment.own_ports(command, env))
        if not self._allow_network:
            inner = environment.without_network(inner)
        library = str(_LIBRARY)
        if " " in library:  # LD_PRELOAD splits at spaces, and the search path does not
            inner["LD_LIBRARY_PATH"] = ":".join(filter(None, [inner.get("LD_LIBRARY_PATH"), str(BUILT)]))
            library = _LIBRARY.name
        # The launcher sets LD_PRELOAD itself, so that no preloaded library runs before the sandbox stands.
        preload = ":".join(filter(None, [inner.pop("LD_PRELOAD", ""), library]))
        return [*launcher, "preload", preload, "--", *command], inner

    def used_bytes(self) -> int:
        """Scratch space in use."""
        return tree_bytes(self._layout.scratch)

    def shm_bytes(self) -> int | None:
        """Bytes in the job's /dev/shm, if it has a private one."""
        if not self._active or (root := self._active[1].shm) is None:
            return None
        usage = os.statvfs(root)
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize

    def refused_connections(self) -> list[str]:
        """Hosts and addresses that the job tried to reach, each once, in order."""
        return self._noted("refused")

    def reached_services(self) -> list[str]:
        """The addresses on this machine at which the job connected to a server that was not its own."""
        return self._noted("services")

    def _noted(self, name: str) -> list[str]:
        try:
            lines = (self._layout.notes / name).read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return []
        return list(dict.fromkeys(filter(str.isprintable, lines)))

    def freeze(self, into: Path) -> None:
        """Copies what the paused job has written so far, for a later sandbox's `base`."""
        into.mkdir(parents=True, exist_ok=True)
        if not self._active:
            return
        mechanism, supervisor = self._active
        shm = mechanism.shm_files() if supervisor.shm is None else Path(f"/proc/self/fd/{supervisor.shm}/upper")
        try:
            copy_tree(self._layout.files, into / mechanism.name)
            if shm:
                copy_tree(shm, into / "shm")
        except OSError as error:
            remove_tree(into)
            raise UserError(
                f"The job's files could not be kept in {into}: {error.strerror}.", "Free some space on that disk."
            ) from error

    def _candidates(self) -> list[str]:
        base = self._layout.base
        if base and (frozen := [name for name in _MECHANISMS if (base / name).is_dir()]):
            return frozen
        if forced := os.environ.get("OOMLESS_ISOLATION"):
            if forced not in _MECHANISMS:
                raise UserError(f"OOMLESS_ISOLATION is {forced!r}.", "Set it to namespace or redirect, or unset it.")
            return [forced]
        return ["namespace", "redirect"] if overlays_are_faithful() else ["redirect", "namespace"]

    def _choose(self, cleanup: ExitStack) -> None:
        if not os.access(_LAUNCHER, os.X_OK):
            raise missing_part("sandbox", BUILT)
        reasons = []
        for name in self._candidates():
            with ExitStack() as attempt:
                try:
                    self._start(name, attempt)
                except (OSError, subprocess.TimeoutExpired) as error:
                    reasons.append(f"{name}: {error}")
                else:
                    cleanup.push(attempt.pop_all())
                    return
        raise UserError(
            f"This system offers no way to protect your files from a rehearsal ({'; '.join(reasons)}).",
            "It needs Linux 5.9 or later, or root; RHEL 8 is too old. Rehearse on another machine, which needs no GPU, "
            "or on a copy that you can lose with --no-isolation.",
        )

    def _start(self, name: str, cleanup: ExitStack) -> None:
        """Sets a mechanism up, and proves it with a launch that runs no command."""
        layout = self._layout
        cleanup.callback(remove_tree, layout.private)
        layout.files.mkdir(parents=True)
        (layout.scratch / "empty").mkdir(exist_ok=True)
        if layout.base and (layout.base / name).is_dir():
            copy_tree(layout.base / name, layout.files)
        mechanism: Mechanism = Namespace(layout) if name == Namespace.name else Redirect(layout, cleanup)
        supervisor = Supervisor(layout.base and layout.base / "shm")
        cleanup.callback(supervisor.close)
        # A network namespace also hides the user's own servers on loopback, so it comes second.
        choices = [["watch-network"], ["unshare-network"]] if name == "namespace" else [["watch-network"]]
        for step in [[]] if self._allow_network else choices:
            self._network_step = step
            command = self._launcher(mechanism, supervisor, {}, {})
            trial = subprocess.run(
                command, env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TRIAL_SECONDS
            )
            if trial.returncode == 0:
                self._active = (mechanism, supervisor)
                self.mechanism = mechanism.phrase
                return
        reason = os.fsdecode(trial.stderr).strip().removeprefix("oomless: ")
        raise OSError(reason or f"the launcher ended with status {trial.returncode}")

    def _launcher(
        self, mechanism: Mechanism, supervisor: Supervisor, env: Mapping[str, str], ports: Mapping[int, int]
    ) -> list[str]:
        settings = self._write_settings(mechanism, env, ports)
        steps = [["supervisor", supervisor.address, settings], *mechanism.steps(), self._network_step]
        return [str(_LAUNCHER), *(word for step in steps for word in step)]

    def _write_settings(self, mechanism: Mechanism, env: Mapping[str, str], ports: Mapping[int, int]) -> str:
        layout = self._layout
        entries = [("hidden", str(layout.private)), ("empty", str(layout.scratch / "empty")), *mechanism.settings()]
        if not self._allow_network:
            entries += [("refusals", str(layout.notes / "refused")), ("services", str(layout.notes / "services"))]
            entries += [("moved-port", f"{asked} {given}") for asked, given in ports.items()]
            entries += [("local-name", name) for name in sorted(environment.local_names())]
            entries += [("closed-port", str(port)) for port in sorted(environment.proxy_ports(env))]
        with tempfile.NamedTemporaryFile(prefix="settings", dir=layout.notes, delete=False) as file:
            file.write(b"".join(os.fsencode(word) + b"\0" for entry in entries for word in entry))
        return file.name
