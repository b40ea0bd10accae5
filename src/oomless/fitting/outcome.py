"""Runs the search that a command calls for, and puts what it found into a report."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

from ..diagnose import fixes, model
from ..diagnose.causes import catalog
from ..diagnose.gaps import gap
from ..diagnose.incident import as_clause
from ..diagnose.model import Remedy, Report
from ..diagnose.records import room_to_spare
from ..diagnose.verdict import conclude
from ..probe.events.fixes import FixDeclined, FixFailed
from ..probe.events.job import JobStopped
from ..record.plan import Plan
from . import arguments, select_fixes
from .batch import BatchRequest, BatchResult, BatchSearch
from .changes import rehearse_changes
from .options import options_of
from .search import PlanSearch
from .shortfall import Shortfall, shortfall
from .trial import Trial
from .trial_runner import TrialRunner

_FIXABLE = {"worker_memory", "slow_worker_start", "worker_cuda_context"}


@dataclass
class Outcome:
    trial: Trial  # whose record and report are shown
    plan: Plan | None = None
    found: model.FitSummary = field(default_factory=lambda: model.FitSummary(0))
    enough_ram: int | None = None  # a host on which a plan may exist
    has_waste: bool = False  # it fits, but a plan made from its record would spare the host
    others: list[tuple[model.Option, Trial]] = field(default_factory=list)  # that fit too
    was_interrupted: bool = False

    @property
    def report(self) -> Report:
        return self.trial.report


def find_plan(runner: TrialRunner, request: BatchRequest | None, may_change_results: bool = False) -> Outcome:
    """Search for the plan, and write the outcome into its report. `request` is None unless the command has {batch}.

    After an interrupt it is the best plan so far, if one has fitted.
    """
    search, interrupted = PlanSearch(runner), False
    try:
        result = BatchSearch(runner, search, request).find() if request else BatchResult(_search(runner, search))
    except KeyboardInterrupt:
        fitting = (each for _, each in options_of(runner.trials) if each.has_room and not each.plan.batch)
        found = next((each for each in fitting if each.plan.same_results or may_change_results), None)
        if found is None:
            raise
        result, interrupted = BatchResult(found), True
        search.notes.append("The search was interrupted. This is the best plan that it had rehearsed.")
    if may_change_results and not request:
        fitting = (each for _, each in options_of(runner.trials) if each.has_room)
        result.trial = min(fitting, key=lambda each: each.report.verdict != "ok", default=result.trial)
    trial = result.trial
    options = options_of(runner.trials, trial if trial.has_room else None)
    outcome, report = Outcome(trial, was_interrupted=interrupted), trial.report
    report.next_commands = []
    if result.ignored:
        _say_ignored(outcome, *result.ignored)
    elif trial.lacks_room:
        _say_nothing_fits(outcome, _shortfall(runner, search, trial))
        report.notes += _refusals(runner.trials)
        if count := sum(each.has_room for _, each in options):
            some = f"{count} that change them fit" if count > 1 else "one that changes them fits"
            report.headline = f"No plan keeps the same results, but {some}"
    elif trial.has_room and not select_fixes.broken_fixes(trial):
        _say_plan(outcome, result, request)
    else:
        _say_blocked(outcome)
    report.options = [option for option, _ in options]
    outcome.others = [(option, each) for option, each in options if each.has_room and not option.chosen and not request]
    report.notes += search.notes
    report.origin, report.search = "fit", outcome.found
    report.method[:0] = runner.summaries
    outcome.found.rehearsals = len(runner.trials)
    return outcome


def _search(runner: TrialRunner, search: PlanSearch) -> Trial:
    best = search.find(Plan())
    if runner.trials[0].has("trainer") and (short := search.fixed(Plan())).lacks_gpu:  # rehearsed already
        rehearse_changes(runner, search, short, best)
    return best


def _shortfall(runner: TrialRunner, search: PlanSearch, nearest: Trial) -> Shortfall:
    fixed = dataclasses.replace(
        search.failed_survey or nearest.plan,
        survey=False,
        recompute=[],
        offload_above=None,
        gradient_checkpointing=False,
    )
    # Where this very machine's RAM ended it, another rehearsal would get no further.
    is_stuck = nearest.record.job.ram_bytes is None and any(stop.reason == "host" for stop in nearest.of(JobStopped))
    wants_ram = nearest.lacks_ram and not is_stuck and runner.has_time(share=0.5)  # or else it needs "at least"
    measured = runner.measure(search.allowed(fixed)) if nearest.lacks_gpu or wants_ram else None
    has_floor = search.failed_survey and measured and measured.tight_phase == "train" and runner.has_time()
    floor = runner.measure(dataclasses.replace(fixed, survey=True)) if has_floor else None
    claim = "No plan leaves a safe margin" if nearest.report.verdict == "unsure" else "No plan fits"
    return shortfall(nearest, measured, floor, claim if search.is_exhaustive else "No plan was found that fits")


def _say_ignored(outcome: Outcome, argument: str, evidence: str) -> None:
    report = outcome.report
    outcome.found.ignored_argument = argument
    report.notes[:0] = [
        f"As it is: {as_clause(report.headline)}.",
        "Look for a constant, or a configuration file that overrides the argument.",
    ]
    report.headline, report.plan = evidence, []
    report.gaps.insert(0, gap("ignored_argument", evidence=evidence))
    conclude(report)


def _say_blocked(outcome: Outcome) -> None:
    report, plan = outcome.report, outcome.trial.plan
    if select_fixes.fixes_in(plan) and not select_fixes.broken_fixes(outcome.trial):
        outcome.plan = plan
        report.notes.insert(0, "The plan got the job this far. It is kept, and marked as unrehearsed.")
    if report.verdict == "fails":
        report.notes.insert(0, "That is no lack of memory, so no plan would fix it.")


def _say_nothing_fits(outcome: Outcome, lack: Shortfall) -> None:
    report, found = outcome.report, outcome.found
    found.gpu_short_bytes, found.ram_short_bytes = lack.gpu_bytes, lack.ram_bytes
    found.smallest_card, outcome.enough_ram = lack.smallest_gpu.name if lack.smallest_gpu else None, lack.enough_ram
    tried = "; ".join(as_clause(remedy.summary) for remedy in report.plan)
    report.notes = [*lack.notes, *([f"The nearest plan, shown above: {tried}."] if tried else [])]
    report.headline, report.plan = lack.headline, []
    for finding in report.findings:
        finding.remedies = [remedy for remedy in finding.remedies if remedy.fix is None]
    if lack.remedies:
        _add_remedies(report, lack.remedies)


def _add_remedies(report: Report, remedies: list[Remedy]) -> None:
    """Add the search's remedies to the first finding, after the best of its own."""
    if not report.findings:
        report.findings.append(
            catalog.finding("too_large", "The job needs more than the machine has to spare.", remedies=[])
        )
    first = report.findings[0]
    shards = any(remedy.summary.startswith("Shard") for remedy in remedies)  # and says over how many GPUs
    own = [remedy for remedy in first.remedies if not (shards and remedy.summary.startswith("Shard"))]
    first.remedies = [*own[:3], *remedies]


def _refusals(trials: list[Trial]) -> list[str]:
    events: list[FixFailed | FixDeclined] = [each for trial in trials for each in trial.of(FixFailed)]
    for trial in trials:
        declined = {key for key, _ in select_fixes.declined_fixes(trial)}
        events += [each for each in trial.of(FixDeclined) if each.fix in declined]
    first = {each.fix: each for each in reversed(events)}
    return [
        f"{each.fix} cannot be used{each.target and f' for {each.target}'}: {each.reason}." for each in first.values()
    ]


def _say_plan(outcome: Outcome, result: BatchResult, request: BatchRequest | None) -> None:
    trial, report = outcome.trial, outcome.report
    report.gaps[:0] = result.gaps
    conclude(report)
    is_ok = report.verdict == "ok"
    outcome.plan = dataclasses.replace(trial.plan, rehearsed=is_ok)
    outcome.found = model.FitSummary(0, None, is_ok, trial.plan.batch, trial.plan.accumulate)
    room = room_to_spare(report.gpus)
    spare = f", with {room}" if room else ""
    if not is_ok:
        what = "This plan leaves room" if report.plan else "No shortage of memory showed"
        report.headline = f"{what}, but the rehearsal leaves doubts that no plan settles"
    elif request:
        report.headline = f"Fits with a batch of {trial.plan.batch}{spare}"
    elif report.plan:
        results = "keeps the same results" if trial.plan.same_results else "changes results"
        report.headline = f"Fits with this plan, which {results}" + (f", and has {room}" if room else "")
    else:
        report.headline = f"Already fits{spare}; the plan is empty"
    if request:
        report.notes[:0] = _what_differs(result, request)
    elif (
        report.plan
        and not trial.plan.gradient_checkpointing
        and trial.plan.same_results
        and not any(map(fixes.costs, trial.records))
    ):
        report.notes.insert(0, "It costs no recomputed work, and moves no activations.")
    outcome.has_waste = not report.plan and bool(
        trial.causes & _FIXABLE and select_fixes.with_ram_fixes(Plan(), trial) != Plan()
    )


def _what_differs(result: BatchResult, request: BatchRequest) -> list[str]:
    plan, total = result.trial.plan, request.total
    batch, accumulate, ranks = plan.batch or 1, plan.accumulate or 1, result.ranks
    found = []
    if total:
        found.append(f"Batch {batch} × accumulation {accumulate} × {ranks} rank{'s' * (ranks != 1)} = {total}.")
    else:
        larger = "The search went no higher, though memory would allow it. " if result.is_capped else ""
        found.append(
            f"{larger}Another batch is another experiment, with other optimizer steps and schedules. "
            "--total-batch N with {accumulate} keeps the samples in each optimizer step."
        )
    if total and accumulate == 1:
        return [*found, "Nothing is accumulated, so each optimizer step is as with that total batch on these ranks."]
    if arguments.has_batch_norm(result.trial):
        found.append(f"BatchNorm takes its statistics from each batch of {batch}, so results will differ.")
    else:
        found.append("No BatchNorm layer was seen in training. Rounding and random draws will still differ.")
    if accumulate > 1:
        found.append(
            f"A loss that is a mean over each batch must be divided by {accumulate}, and weighs samples differently "
            "where batches hold unequal numbers of tokens or labels."
        )
    return found
