"""Finds the cheapest plan that keeps the same results: free fixes first, then recomputing and offloading."""

from __future__ import annotations

import dataclasses

from ..diagnose.blocks import unsafe_reasons
from ..diagnose.incident import as_clause
from ..record.plan import Plan
from . import select_fixes
from .activation_budget import ActivationBudget, fails_rarely, offloads_mostly
from .trial import Rehearser, Trial, room_bytes, spare_bytes

_MOST_ROUNDS = 6  # of fixes, each of which may uncover the next failure
_MOST_TRIES = 5  # at saving enough
_FIRST_STEP = 0.05  # of the GPU: what is saved in addition after a miss. It doubles with each.
_WASTED = 0.1  # of the GPU: with this much to spare, a cheaper plan is tried
_KEPT_SPARE = 0.02
# Saving activations does nothing for these.
_BEYOND_SAVING = {"growing_memory", "single_huge_request"}


class PlanSearch:
    def __init__(self, runner: Rehearser) -> None:
        self._runner = runner
        self.banned: set[select_fixes.Fix] = set()  # they raised, or were declined
        self.notes: list[str] = []  # why a way was closed
        self.failed_survey: Plan | None = None  # it lacked room on a GPU even with no activation kept
        self.is_exhaustive = True  # so that finding no plan means that there is none

    def find(self, plan: Plan) -> Trial:
        """The trial that had room, or else the one that came nearest."""
        trial = self.fixed(plan)
        if trial.lacks_room and trial.lacks_gpu and trial.tight_phase == "train" and not trial.causes & _BEYOND_SAVING:
            trial = self._by_the_trainer(trial) if trial.has("trainer") else self._with_savings(trial)
        return self.pruned(trial)

    def fixed(self, plan: Plan) -> Trial:
        """Rehearse, and again for as long as the evidence points at another fix or against one."""
        for _ in range(_MOST_ROUNDS):
            trial = self._runner.rehearse(plan)
            broken = select_fixes.broken_fixes(trial)
            self.banned |= broken | select_fixes.declined_fixes(trial)
            kept = select_fixes.without(plan, self.banned)
            plan = self.allowed(select_fixes.with_fixes(kept, trial)) if trial.lacks_room and not broken else kept
            if plan == kept and not broken:
                break
        return self._fixed_by_an_error(trial) if trial.lacks_gpu and trial.report.failure is None else trial

    def allowed(self, plan: Plan) -> Plan:
        return select_fixes.without(plan, self.banned)

    def pruned(self, trial: Trial) -> Trial:
        """Drop the fixes that took no effect, and rehearse the plan that is left."""
        idle = select_fixes.idle_fixes(trial) if trial.has_room else set()
        if not idle:
            return trial
        self.banned |= idle
        return self.fixed(select_fixes.without(trial.plan, idle))

    def _fixed_by_an_error(self, trial: Trial) -> Trial:
        """Look for a fix of a close call.

        An error shows more than a close call does, so the GPUs are shrunk by their margin to provoke one.
        """
        if trial.tight_phase not in ("validation", "resume"):
            return trial
        gpu = trial.gpus[0]
        provoked = self._runner.rehearse(trial.plan, (gpu.capacity_bytes or 0) - (gpu.margin_bytes or 0))
        plan = self.allowed(select_fixes.with_gpu_fixes(trial.plan, provoked))
        return trial if plan == self.allowed(trial.plan) else self.fixed(plan)

    def _by_the_trainer(self, short: Trial) -> Trial:
        """Its own checkpointing comes first, unless only rare batches need to save anything."""
        measured = self._runner.measure(self.allowed(short.plan))
        if measured.gpus and short.gpus and measured.gpus[0].phases.get("optimizer", 0) > room_bytes(short.gpus[0]):
            return short  # its step holds no activations, and is too large all the same
        offloaded = self._with_savings(short) if fails_rarely(short) else None
        if offloaded and offloaded.has_room:
            return offloaded
        if short.has("can_checkpoint") and not short.has("checkpointing"):
            trial = self.fixed(self.allowed(dataclasses.replace(short.plan, gradient_checkpointing=True)))
            if not trial.lacks_gpu or trial.tight_phase != "train":
                return trial
        return offloaded or self._with_savings(short)

    def _with_savings(self, short: Trial) -> Trial:
        survey = self.fixed(dataclasses.replace(self.allowed(short.plan), survey=True))
        if survey.report.failure or survey.lacks_gpu or not survey.gpus:
            self.is_exhaustive = survey.lacks_room
            self.failed_survey = survey.plan if survey.lacks_gpu else None
            if not survey.lacks_gpu:
                self.notes.append(
                    "Checkpointing and offloading were not tried. "
                    f"With no activation kept: {as_clause(survey.report.headline)}."
                )
            return short
        budget, base = ActivationBudget(survey), dataclasses.replace(self.allowed(survey.plan), survey=False)
        if not budget.saved_bytes:
            return short
        recompute = not fails_rarely(short)
        trial = self._save_enough(budget, base, budget.first_guess(short), recompute) or short
        if not recompute and (trial.lacks_room or (offloads_mostly(trial) and self._runner.has_time())):
            trial = self._or_recomputed(trial, budget, base, budget.first_guess(short))
        if trial.lacks_room:
            self.is_exhaustive = not (trial.lacks_gpu and trial.tight_phase == "train" and trial.plan.offload_above)
            reasons = unsafe_reasons(survey.record)[:1]
            self.notes += [
                f"Activation checkpointing would change the results of a block where {each}." for each in reasons
            ]
        return trial

    def _or_recomputed(self, offloaded: Trial, budget: ActivationBudget, base: Plan, wanted: int) -> Trial:
        if not budget.plan(base, wanted, True, self.banned).recompute:
            return offloaded
        trial = self._save_enough(budget, base, wanted, recompute=True)
        return trial if trial and (trial.has_room or (trial.lacks_room and not offloaded.has_room)) else offloaded

    def _save_enough(self, budget: ActivationBudget, base: Plan, wanted: int, recompute: bool) -> Trial | None:
        trial, step, tries = None, int(budget.capacity * _FIRST_STEP), 0
        while tries < _MOST_TRIES:
            plan = budget.plan(base, wanted, recompute, self.banned)
            if plan != (self.allowed(trial.plan) if trial else base):
                trial, tries = self.fixed(plan), tries + 1
                if not trial.lacks_gpu:
                    return self._cheaper(trial, budget, wanted, recompute) if tries == 1 else trial
                if trial.tight_phase != "train":
                    break
                base = _unsaved(self.allowed(trial.plan))
            elif wanted > budget.saved_bytes + budget.capacity:
                break
            wanted, step = wanted + step, step * 2
        return trial

    def _cheaper(self, trial: Trial, budget: ActivationBudget, wanted: int, recompute: bool) -> Trial:
        """Try a plan that frees less. The first guess errs on the safe side, and this trial has shown by how much."""
        spare = spare_bytes(trial.gpus[0]) if trial.gpus else 0
        worthwhile = spare > budget.capacity * _WASTED and trial.has_room and self._runner.has_time()
        may_spare_the_host = trial.lacks_ram and spare > budget.capacity * 2 * _KEPT_SPARE
        less = max(wanted - spare + int(budget.capacity * _KEPT_SPARE), 1)
        plan = budget.plan(_unsaved(self.allowed(trial.plan)), less, recompute, self.banned)
        if not (worthwhile or may_spare_the_host) or plan == self.allowed(trial.plan):
            return trial
        cheaper = self._runner.rehearse(plan)
        is_as_good = cheaper.has_room and cheaper.report.verdict in ("ok", trial.report.verdict)
        return cheaper if is_as_good or (trial.lacks_ram and cheaper.lacks_ram and not cheaper.lacks_gpu) else trial


def _unsaved(plan: Plan) -> Plan:
    return dataclasses.replace(plan, recompute=[], offload_above=None)
