"""The loop policy: by example, on random states, and on inputs that real rehearsals recorded."""

import dataclasses
import math
import random
from pathlib import Path

import pytest

from oomless.probe.rehearse.keep_running import Need
from oomless.probe.rehearse.loops import codec
from oomless.probe.rehearse.loops.policy import (
    Budget,
    Continue,
    JumpTo,
    LoopGap,
    LoopState,
    Memory,
    Place,
    Reason,
    Stop,
    Trigger,
    decide,
)

RECORDED = Path(__file__).parents[1] / "golden" / "loop_decisions.tsv"
SETTLED = Memory(quiet=3, settled=True, calm=True)
EARLY, LATE, OVER = Budget(60, 0.1, 10), Budget(60, 1.2, 80), Budget(60, 2.1, 130)
VALIDATION, SAVING = Place("train.py", 30), Place("train.py", 40)


def loop(**changes):
    return LoopState(**{"ran": 6, "remaining": 19_994, "memory": SETTLED, "iteration_seconds": 0.1, **changes})


def test_a_settled_loader_stops_and_a_range_is_visited_up_to_its_last_step():
    assert decide(loop(), EARLY) == Stop(Reason.NOTHING_NEW, 19_994)
    state, visited = loop(is_sequence=True), []
    while isinstance(jump := decide(state, EARLY), JumpTo):
        visited.append(20_000 - state.remaining + jump.iterations)
        state = dataclasses.replace(state, remaining=state.remaining - jump.iterations - 1, jumps=state.jumps + 1)
    assert len(visited) == 6 and visited[-1] == 19_999


def test_a_list_is_entered_at_its_largest_item():
    assert decide(loop(is_sequence=True, largest_in=12), EARLY).iterations == 12
    assert decide(loop(is_sequence=True, largest_in=0), EARLY) == Continue(Reason.AT_A_STOP)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"ran": 1}, Reason.FIRST_ITERATIONS),
        ({"ending": True}, Reason.ENDING),
        ({"firing": True}, Reason.FIRING),
        ({"counting_updates": True}, Reason.COUNTING_UPDATES),
        ({"batches_pending": True}, Reason.BATCHES_PENDING),
        ({"memory": Memory()}, Reason.NEW),
        ({"memory": Memory(quiet=1)}, Reason.UNSETTLED),
        ({"memory": dataclasses.replace(SETTLED, may_grow=True)}, Reason.MAY_GROW),
        ({"memory": dataclasses.replace(SETTLED, grows=True)}, Reason.GROWS),
        ({"unstepped": True}, Reason.UNSTEPPED),
        ({"by_chance": True}, Reason.BY_CHANCE),
        ({"need": Need.WANTED}, Reason.MEASURING_HOST),
        ({"need": Need.REQUIRED}, Reason.HOST_ON_TRIAL),
        ({"outer": True}, Reason.FIRST_EPOCHS),
        ({"triggers": (Trigger(VALIDATION, 1, 1),)}, Reason.TRIGGER_NEXT),
    ],
)
def test_why_a_loop_goes_on(changes, reason):
    decision = decide(loop(**changes), EARLY)
    assert (type(decision), decision.reason) == (Continue, reason)


def test_hope_runs_out_with_patience_but_a_trial_of_growth_does_not():
    assert isinstance(decide(loop(need=Need.WANTED, waited_seconds=12), EARLY), Stop)
    assert (
        decide(loop(need=Need.REQUIRED, waited_seconds=50, iteration_seconds=9), EARLY).reason is Reason.HOST_ON_TRIAL
    )
    assert decide(loop(need=Need.REQUIRED), LATE).reason is Reason.NO_TIME


def test_the_nearest_trigger_comes_first_with_those_of_its_iteration():
    validation, saving = Trigger(VALIDATION, 4500, 4500), Trigger(SAVING, 4501, 4501)
    later, beyond = Trigger(Place("train.py", 50), 9000, 9000), Trigger(Place("train.py", 60), 30_000, 30_000)
    jump = decide(loop(triggers=(later, saving, validation)), EARLY)
    assert jump == JumpTo(Reason.TO_TRIGGER, 4500, (validation, saving))
    assert decide(loop(triggers=(beyond,)), EARLY) == Stop(Reason.NOTHING_NEW, 19_994)


def test_a_trigger_that_cannot_be_reached_is_run_up_to_or_is_a_gap():
    near, far = (Trigger(VALIDATION, count, count, reachable=False) for count in (500, 5000))
    assert decide(loop(triggers=(near,)), EARLY) == Continue(Reason.TRIGGER_AFFORDABLE)
    assert decide(loop(triggers=(far,)), EARLY).gaps == (LoopGap("untaken_branch", VALIDATION),)
    assert decide(loop(triggers=(dataclasses.replace(far, matters=False),)), EARLY).gaps == ()


def test_a_cut_for_lack_of_time_carries_its_gaps():
    decision = decide(loop(memory=Memory(), unforeseeable=(SAVING,), triggers=(Trigger(VALIDATION, 50, 50),)), OVER)
    assert {*decision.gaps} == {
        LoopGap("unsettled_loop"),
        LoopGap("untaken_branch", SAVING),
        LoopGap("untaken_branch", VALIDATION),
    }


def test_later_epochs_are_spread_and_the_last_two_always_run():
    epochs = loop(outer=True, ran=12, remaining=88, iteration_seconds=1, unsettled_at=9)
    assert decide(epochs, EARLY) == JumpTo(Reason.SPREAD_EPOCHS, 24)
    assert decide(epochs, Budget(60, 0.9, 60)) == JumpTo(Reason.SPREAD_EPOCHS, 86)
    assert decide(dataclasses.replace(epochs, remaining=3), EARLY) == Continue(Reason.EPOCHS_AFFORDABLE)


def random_inputs(chance):
    def flag(odds=0.15):
        return chance.random() < odds

    def trigger(line):
        count = chance.choice([1, 2, 50, 5000, 10**6])
        return Trigger(
            Place("train.py", line), count, count, chance.choice([0, 40]), flag(0.8), flag(0.6), flag(), flag(0.8)
        )

    state = LoopState(
        ran=chance.randrange(40),
        remaining=chance.choice([0.5, 1, 2, 70, 20_000, math.inf]),
        memory=Memory(chance.randrange(6), flag(), flag(), flag(0.7), flag(0.7), flag(), flag()),
        iteration_seconds=chance.choice([0, 0.01, 3]),
        passes=chance.randint(1, 3),
        jumps=chance.randrange(8),
        waited_seconds=chance.choice([0, 20]),
        outer=flag(),
        is_sequence=flag(0.5),
        largest_in=chance.choice([None, 0, 9]),
        need=chance.choice(list(Need)),
        triggers=tuple(map(trigger, range(chance.randrange(3)))),
        unforeseeable=(SAVING,) * flag(),
    )
    return state, chance.choice([EARLY, LATE, OVER])


def test_no_cut_goes_past_the_end_or_past_a_doubt_in_silence():
    chance, kinds = random.Random(0), set()
    for _ in range(4000):
        state, budget = random_inputs(chance)
        decision = decide(state, budget)
        kinds.add(type(decision))
        assert codec.inputs_from_json(codec.inputs_to_json(state, budget)) == (state, budget)
        assert codec.decision_from_json(codec.decision_to_json(decision)) == decision
        if isinstance(decision, Continue):
            continue
        assert decision.iterations <= state.remaining, state
        left_open = {gap.place for gap in decision.gaps}
        assert {each.place for each in state.triggers if each.matters and each.due < decision.iterations} <= left_open
        if not getattr(decision, "triggers", ()):
            assert decision.iterations >= 1 and set(state.unforeseeable) <= left_open, state
            assert state.outer or state.memory.calm or LoopGap("unsettled_loop") in decision.gaps, state
    assert kinds == {Continue, JumpTo, Stop}


def test_recorded_inputs_give_the_decisions_that_they_gave():
    lines = [line.split("\t") for line in RECORDED.read_text().splitlines()]
    assert len(lines) > 50
    for inputs, decision in lines:
        assert decide(*codec.inputs_from_json(inputs)) == codec.decision_from_json(decision), inputs
