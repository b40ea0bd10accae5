"""`oomless.check`, `compare`, `fit` and `explain`. Each returns the report, and may be called from any thread.

docs/api.md describes them. What only one of them needs is imported inside it, since `explain` must start quickly and
must work on systems that cannot rehearse.
"""

from __future__ import annotations

import dataclasses
import math
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

from .diagnose.assumptions import parse_place
from .diagnose.model import Report
from .errors import Interrupted, UserError
from .record.folder import new_record_folder, own_record_folder
from .sizes import parse_size

if TYPE_CHECKING:
    from .record.inputs import Input
    from .rehearse.config import RehearsalConfig
    from .rehearse.progress import OnProgress

AnyPath = str | os.PathLike[str]
Command = str | Sequence[str | os.PathLike[str] | int | float]
Size = str | int
Environment = Mapping[str, str | None]

_WHAT = "Give one of a log, a snapshot, a record's folder, - for standard input, or --pid PID."


def check(
    command: Command,
    gpu: str | None = None,
    *,
    ram: Size | None = None,
    then: Command | None = None,
    full: bool = False,
    values: Literal["small", "all"] = "small",
    plan: AnyPath | None = None,
    seconds: float = 60,
    assume: Sequence[str] = (),
    all_ranks: bool = False,
    stall_after: float | None = None,
    scratch: Size | None = None,
    snapshot: bool = False,
    allow_network: bool = False,
    allow_downloads: bool = False,
    isolation: bool = True,
    first_failure: bool = False,
    cwd: AnyPath | None = None,
    env: Environment | None = None,
    out: AnyPath | None = None,
    progress: OnProgress | None = None,
) -> Report:
    """Rehearse an unmodified command on virtual GPUs, and report whether it fits or where it runs out.

    The options are those of `oomless check`. The job starts in `cwd`, with `env` added to this process's variables.
    Without `gpu`, it is rehearsed for this machine's. Raises UserError for bad input, and Interrupted, which holds the
    report so far, after Ctrl-C.
    """
    if gpu is not None and not isinstance(gpu, str):
        raise UserError(f"`gpu` is {gpu!r}.", 'Name the GPUs, as in "t4", "h100:8" or "11GiB".')
    config = _check_config(
        command, gpu, ram, then, full, values, plan, seconds, assume, all_ranks, stall_after, scratch, snapshot,
        allow_network, allow_downloads, isolation, first_failure, cwd, env,
    )  # fmt: skip
    from .diagnose.attempts import was_stopped_by_user
    from .diagnose.records import diagnose
    from .rehearse.process import rehearse

    config = config if gpu is not None else dataclasses.replace(config, spec=_local_spec(config))
    with own_record_folder(_path(out)) as folder:
        record = rehearse(config, folder, progress)
        report = diagnose(record)
        report.notes += [f"Rehearsed for this machine's {config.spec}."] * (gpu is None)
        _stored(report, folder)
    if was_stopped_by_user(record):
        raise Interrupted(report)
    return report


def compare(
    command: Command,
    gpus: Sequence[str],
    *,
    prices: Mapping[str, float | str] | None = None,
    out: AnyPath | None = None,
    progress: OnProgress | None = None,
    **options: Any,
) -> Report:
    """Tell on which of several machines a command fits, and how long it takes there. `report.comparison` has the rows.

    Each of `gpus` is a SPEC, and `prices` are for an hour of one. `{gpus}` in the command stands for a SPEC's count.
    The other options are those of `check`. The rest of the report is that of the best row.
    """
    specs = list(dict.fromkeys([gpus] if isinstance(gpus, str) else gpus))
    if not specs or not all(isinstance(spec, str) for spec in specs):
        raise UserError("There are no GPUs to compare.", "Name each with --gpu, as in --gpu t4 --gpu a100-80gb:2.")
    config = _check_config(command, specs[0], **options)
    from .comparing.prices import hourly_prices
    from .comparing.table import compare_gpus

    hourly = hourly_prices(specs, prices or {})
    with own_record_folder(_path(out)) as folder:
        report, was_stopped = compare_gpus(config, specs, hourly, folder, progress or (lambda status: None))
        _stored(report, folder)
    if was_stopped:
        raise Interrupted(report)
    return report


def fit(
    command: Command = (),
    gpu: str | None = None,
    *,
    ram: Size | None = None,
    then: Command | None = None,
    total_batch: int | None = None,
    from_record: AnyPath | None = None,
    may_change_results: bool = False,
    seconds: float = 60,
    allow_network: bool = False,
    allow_downloads: bool = False,
    isolation: bool = True,
    cwd: AnyPath | None = None,
    env: Environment | None = None,
    out: AnyPath | None = None,
    progress: OnProgress | None = None,
) -> Report:
    """Find the cheapest plan under which a command fits. `report.search.plan_file` names it.

    The options are those of `oomless fit`, and as for `check`. Without `gpu`, it plans for this machine's. After
    Ctrl-C it raises Interrupted with the best plan so far, or KeyboardInterrupt if none has fitted yet.
    """
    if from_record is not None and (command or gpu or ram or then or total_batch):
        raise UserError(
            "--from takes the command and the machine from the record.",
            "Give --from and --out alone, or leave --from out to rehearse a command.",
        )
    if total_batch is not None and (not isinstance(total_batch, int) or total_batch < 1):
        raise UserError(f"--total-batch is {total_batch!r}.", "Give a whole number above zero.")
    _require_linux()
    from .fitting.plans import fit_command, fit_record

    if from_record is not None:
        return _stored(*fit_record(Path(from_record), _path(out), _folder(cwd)))
    reach = {"allow_network": allow_network, "allow_downloads": allow_downloads, "isolated": isolation}
    config = _config(command, gpu, ram, then, seconds, cwd, env, None, **reach)
    try:
        return _stored(
            *fit_command(config, total_batch, may_change_results, _path(out), progress or (lambda status: None))
        )
    except Interrupted as interrupt:
        _stored(interrupt.report, interrupt.report.folder)
        raise


def explain(source: AnyPath | IO[bytes] | None = None, *, pid: int | None = None, out: AnyPath | None = None) -> Report:
    """Report why a job failed or hangs, from a log, a memory snapshot, a record's folder, or its process.

    `source` may also be a file opened for reading bytes. Nothing is written unless `out` is given.
    """
    if (source is None) == (pid is None):
        raise UserError("Nothing to explain." if pid is None else "Both a file and --pid were given.", _WHAT)
    if source is None:
        from .launch.attach import explain_pid

        report = explain_pid(pid or 0)
    else:
        report = _explain_source(source)
    return report if out is None else _stored(report, new_record_folder(Path(out)))


def _explain_source(source: AnyPath | IO[bytes]) -> Report:
    from .record.inputs import Input

    name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else "The input"
    try:
        if not isinstance(source, (str, os.PathLike)):
            return _explain_input(Input(source, name))
        if os.path.isdir(source):
            from .diagnose.records import diagnose
            from .record.reader import read_record

            return diagnose(read_record(Path(source)))
        with open(source, "rb") as file:
            return _explain_input(Input(file, name, os.stat(source).st_size))
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}.", _WHAT) from error


def _explain_input(source: Input) -> Report:
    from .record.snapshots import is_snapshot, read_snapshot

    if is_snapshot(source):
        from .diagnose.external.snapshots import diagnose_snapshot

        return diagnose_snapshot(read_snapshot(source))
    from .diagnose.external.logs import diagnose_log
    from .record.logs import read_log

    report = diagnose_log(read_log(source))
    if report.failure is None:
        source.require_whole()
    return report


def _check_config(
    command: Command,
    gpu: str | None,
    ram: Size | None = None,
    then: Command | None = None,
    full: bool = False,
    values: Literal["small", "all"] = "small",
    plan: AnyPath | None = None,
    seconds: float = 60,
    assume: Sequence[str] = (),
    all_ranks: bool = False,
    stall_after: float | None = None,
    scratch: Size | None = None,
    snapshot: bool = False,
    allow_network: bool = False,
    allow_downloads: bool = False,
    isolation: bool = True,
    first_failure: bool = False,
    cwd: AnyPath | None = None,
    env: Environment | None = None,
) -> RehearsalConfig:
    if values not in ("small", "all"):
        raise UserError(f"`values` is {values!r}.", 'Give "small" or "all".')
    assumed = (assume,) if isinstance(assume, str) else tuple(map(str, assume))
    for place in assumed:
        parse_place(place)
    return _config(
        command,
        gpu,
        ram,
        then,
        seconds,
        cwd,
        env,
        plan,
        full=full,
        values=values,
        assumed=assumed,
        all_ranks=all_ranks,
        stall_after=stall_after and _number("--stall-after", stall_after),
        scratch_bytes=_bytes(scratch),
        export_snapshot=snapshot,
        allow_network=allow_network,
        allow_downloads=allow_downloads,
        isolated=isolation,
        finds_need=not first_failure,
        estimates_time=values == "small",
    )


def _local_spec(config: RehearsalConfig) -> str:
    from .launch.local_gpus import local_spec

    spec = local_spec(config.environment)
    if spec is None:
        raise UserError(
            "No GPU was found on this machine.", "Name one with --gpu, such as --gpu t4. `oomless gpus` lists them."
        )
    return spec


def _config(
    command: Command,
    gpu: str | None,
    ram: Size | None,
    then: Command | None,
    seconds: float,
    cwd: AnyPath | None,
    env: Environment | None,
    plan: AnyPath | None,
    **options: Any,
) -> RehearsalConfig:
    _require_linux()
    from .record.plan_file import read_plan_for
    from .rehearse.config import RehearsalConfig

    folder = _folder(cwd)
    variables = {**os.environ, **({} if cwd is None else {"PWD": str(folder)}), **(env or {})}
    config = RehearsalConfig(
        _words(command, "the command"),
        gpu,
        ram_bytes=_bytes(ram),
        then=None if then is None else _words(then, "the command of --then"),
        seconds=_number("--seconds", seconds),
        plan=None if plan is None else read_plan_for(Path(plan), folder),
        cwd=folder,
        environment={name: str(value) for name, value in variables.items() if value is not None},
        **options,
    )
    config.validate()
    return config


def _require_linux() -> None:
    if sys.platform != "linux":
        raise UserError("Rehearsals need Linux.", "On Windows use WSL. `oomless explain` works on any system.")


def _words(command: Command, name: str) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else [str(word) for word in command]
    except ValueError as error:
        raise UserError(f"Cannot read {name}: {error}.", "Quote it as you would in a shell.") from None


def _bytes(size: Size | None) -> int | None:
    return size if size is None or (isinstance(size, int) and size > 0) else parse_size(str(size))


def _number(name: str, value: float) -> float:
    if not isinstance(value, (int, float)) or math.isnan(value) or value <= 0:
        raise UserError(f"{name} is {value!r}.", "Give a number of seconds above zero.")
    return value


def _path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)


def _folder(cwd: AnyPath | None) -> Path:
    folder = Path(cwd or ".").resolve()
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder.", "Give the folder that the job starts in as `cwd`.")
    return folder


def _stored(report: Report, folder: Path) -> Report:
    """Write the report into the folder. A full disk costs the files, and not the answer."""
    from .report.files import write_report

    try:
        write_report(report, folder)
    except UserError as error:
        report.notes.append(error.cause)
    return report
