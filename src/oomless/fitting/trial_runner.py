"""Runs the rehearsals of a search, each in a folder that lasts only as long as the search."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from ..diagnose.attempts import was_stopped_by_user
from ..diagnose.records import diagnose
from ..record import layout
from ..record.folder import clear_record, mark_as_record
from ..record.plan import Plan
from ..rehearse.config import RehearsalConfig
from ..rehearse.process import rehearse
from ..rehearse.progress import OnProgress
from ..rehearse.sandbox import remove_tree
from ..sizes import TIB, format_size
from .trial import Trial

_HUGE = TIB
_PATIENCE = 5  # times the seconds of one rehearsal, after which a plan in hand is not improved on


@dataclasses.dataclass
class _StoredTrial:
    trial: Trial
    folder: Path
    summary: str


class TrialRunner:
    def __init__(self, rehearsal: RehearsalConfig, folder: Path, on_progress: OnProgress) -> None:
        self._rehearsal, self._folder, self._on_progress = rehearsal, folder, on_progress
        self._start = time.monotonic()
        self._kept: list[_StoredTrial] = []

    @property
    def trials(self) -> list[Trial]:
        return [kept.trial for kept in self._kept]

    @property
    def summaries(self) -> list[str]:
        return [kept.summary for kept in self._kept]

    def rehearse(self, plan: Plan, gpu_bytes: int | None = None) -> Trial:
        return self._run(dataclasses.replace(self._rehearsal, plan=plan, gpu_bytes=gpu_bytes))

    def measure(self, plan: Plan) -> Trial:
        return self._run(dataclasses.replace(self._rehearsal, plan=plan, gpu_bytes=_HUGE, ram_bytes=_HUGE))

    def has_time(self, share: float = 1) -> bool:
        return time.monotonic() - self._start < self._rehearsal.seconds * _PATIENCE * share

    def keep(self, trial: Trial, out: Path) -> None:
        """Make the trial's record that of `out`."""
        folder = next(kept.folder for kept in self._kept if kept.trial is trial)
        mark_as_record(out)
        clear_record(out)
        for name in (layout.NODES, layout.THEN, layout.VARIANTS, layout.OUTPUT):
            if (folder / name).exists():
                shutil.move(folder / name, out / name)

    def _run(self, rehearsal: RehearsalConfig) -> Trial:
        plan = rehearsal.plan or Plan()
        for trial in self.trials:
            if (trial.plan, trial.gpu_bytes) == (plan, rehearsal.gpu_bytes):
                return trial
        number, start = len(self._kept) + 1, time.monotonic()
        title = f"Rehearsal {number}, {_purpose(plan, rehearsal.gpu_bytes)}"
        folder = self._folder / str(number)
        folder.mkdir()
        # Where the batches are the same, so is what a search of the data finds.
        shared = self._folder / f"searches-{plan.batch}-{plan.micro_batch}-{plan.eval_batch}"
        shared.mkdir(exist_ok=True)
        rehearsal = dataclasses.replace(
            rehearsal,
            shared_folder=None if rehearsal.then else shared,
            estimates_time=not plan.survey and not plan.batch,
        )
        record = rehearse(rehearsal, folder, lambda status: self._on_progress(status._replace(title=title)))
        trial = Trial(plan, record, diagnose(record), rehearsal.gpu_bytes)
        if was_stopped_by_user(record):
            raise KeyboardInterrupt
        self._kept.append(
            _StoredTrial(trial, folder, f"{title} ({time.monotonic() - start:.0f} s): {trial.report.headline}.")
        )
        return trial


@contextlib.contextmanager
def trial_runner(rehearsal: RehearsalConfig, on_progress: OnProgress) -> Iterator[TrialRunner]:
    folder = Path(tempfile.mkdtemp(prefix="oomless-fit-"))
    try:
        yield TrialRunner(rehearsal, folder, on_progress)
    finally:
        remove_tree(folder)


def _purpose(plan: Plan, gpu_bytes: int | None) -> str:
    numbers = [f"{key} {value}" for key in ("batch", "accumulate") if (value := getattr(plan, key))]
    rest = plan.without_sizes()
    keys = [key for key, value in vars(rest).items() if value != getattr(Plan(), key)]
    gpus = f" on GPUs of {format_size(gpu_bytes)}" if gpu_bytes else ""
    return (f"with {', '.join(numbers + keys)}" if numbers or keys else "as it is") + gpus
