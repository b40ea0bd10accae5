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
    LoopState,
    Memory,
    Outlook,
    Reason,
    Stop,
    decide,
    reach,
)

RECORDED = Path(__file__).parents[1] / "golden" / "loop_decisions.tsv"
SETTLED = Memory(settled=True, calm=True)
EARLY, LATE, OVER = Budget(60, 0.1), Budget(60, 1.2), Budget(60, 2.1)


def loop(**changes):
    usual = {"ran": 6, "remaining": 19_994, "in_all": 19_994, "length": 20_000, "work": 0.1}
    return LoopState(**{**usual, "memory": SETTLED, "outlook": Outlook(4000), **changes})


def test_a_settled_loop_jumps_as_far_as_nothing_is_new():
    assert decide(loop(), EARLY) == JumpTo(Reason.NOTHING_NEW, 4000)


def test_a_first_pass_is_visited_across_its_length():
    assert (reach(loop()), reach(loop(passes=2)), reach(loop(length=math.inf))) == (5000, math.inf, math.inf)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"ran": 1}, Reason.FIRST_ITERATIONS),
        ({"ending": True}, Reason.ENDING),
        ({"counting_updates": True}, Reason.COUNTING_UPDATES),
        ({"batches_pending": True}, Reason.BATCHES_PENDING),
        ({"remaining": 40, "in_all": 40}, Reason.AFFORDABLE),
        ({"remaining": 40, "in_all": 4000, "trains": False}, Reason.AFFORDABLE),
        ({"memory": Memory()}, Reason.UNSETTLED),
        ({"memory": dataclasses.replace(SETTLED, may_grow=True)}, Reason.MAY_GROW),
        ({"memory": dataclasses.replace(SETTLED, grows=True)}, Reason.GROWS),
        ({"by_chance": True}, Reason.BY_CHANCE),
        ({"may_end_soon": True}, Reason.TO_ITS_END),
        ({"need": Need.WANTED}, Reason.MEASURING_HOST),
        ({"need": Need.REQUIRED}, Reason.HOST_ON_TRIAL),
        ({"outer": True, "unreadable": True}, Reason.UNREADABLE),
        ({"outlook": Outlook()}, Reason.SOMETHING_NEW),
        ({"outlook": Outlook(2), "work": 0.001}, Reason.TOO_NEAR),
    ],
)
def test_why_a_loop_goes_on(changes, reason):
    decision = decide(loop(**changes), EARLY)
    assert (type(decision), decision.reason) == (Continue, reason)


def test_running_in_full_has_one_allowance_and_ends_with_the_first_cut():
    short = loop(remaining=40, in_all=40, outlook=Outlook(38))
    assert isinstance(decide(short, Budget(60, 0.1, in_full=4)), JumpTo)
    assert isinstance(decide(dataclasses.replace(short, is_uncut=False), EARLY), JumpTo)


def test_hope_runs_out_with_patience_but_a_trial_of_growth_does_not():
    assert isinstance(decide(loop(need=Need.WANTED, waited=12), EARLY), JumpTo)
    assert decide(loop(need=Need.REQUIRED, waited=50), EARLY).reason is Reason.HOST_ON_TRIAL


def test_growth_is_run_to_the_end_of_the_gpu_where_that_is_near():
    near, far = (dataclasses.replace(SETTLED, grows=True, runs_out_in=count) for count in (100, 10_000))
    assert decide(loop(memory=near, waited=12), EARLY).reason is Reason.GROWS
    assert isinstance(decide(loop(memory=far, waited=12), EARLY), JumpTo)


def test_a_cut_for_lack_of_time_is_a_gap():
    assert decide(loop(memory=Memory()), LATE) == JumpTo(Reason.NOTHING_NEW, 4000, settled=False)
    assert decide(loop(outlook=Outlook()), OVER) == Stop(Reason.NO_TIME, settled=False)


def random_inputs(chance):
    def flag(odds=0.15):
        return chance.random() < odds

    remaining = chance.choice([1, 2, 70, 20_000, math.inf])
    state = LoopState(
        ran=chance.randrange(40),
        remaining=remaining,
        memory=Memory(flag(), flag(0.7), flag(0.7), flag(), flag(), chance.choice([9, math.inf])),
        work=chance.choice([0, 0.01, 3]),
        in_all=remaining * chance.choice([1, 90]),
        passes=chance.randint(1, 3),
        waited=chance.choice([0, 20]),
        outer=flag(),
        need=chance.choice(list(Need)),
        unreadable=flag(),
        outlook=Outlook(int(min(chance.choice([0, 1, 5000]), remaining - 1)), math.isinf(remaining) and flag(0.5)),
    )
    return state, chance.choice([EARLY, LATE, OVER])


def test_no_cut_goes_past_something_new_in_silence():
    chance, kinds = random.Random(0), set()
    for _ in range(4000):
        state, budget = random_inputs(chance)
        decision = decide(state, budget)
        kinds.add(type(decision))
        assert codec.inputs_from_json(codec.inputs_to_json(state, budget)) == (state, budget)
        assert codec.decision_from_json(codec.decision_to_json(decision)) == decision
        if isinstance(decision, JumpTo):
            assert 1 <= decision.iterations <= state.outlook.free, state
        if isinstance(decision, Stop):
            assert state.outlook.is_endless or not decision.settled, state
        if not isinstance(decision, Continue):
            assert state.outer or state.memory.calm or not decision.settled, state
    assert kinds == {Continue, JumpTo, Stop}


def test_recorded_inputs_give_the_decisions_that_they_gave():
    lines = [line.split("\t") for line in RECORDED.read_text().splitlines()]
    assert len(lines) > 50
    for inputs, decision in lines:
        assert decide(*codec.inputs_from_json(inputs)) == codec.decision_from_json(decision), inputs
