"""Which crashes are rehearsed again with fewer cuts."""

import pytest
from built_records import SITE, rehearsal

from oomless.diagnose.attempts import next_skip_mode
from oomless.probe.events.base import Frame
from oomless.probe.events.loops import LoopCut
from oomless.probe.events.process import Crash

LAYER = Frame("/site-packages/torch/nn/modules/linear.py", 125, "forward")
PRODUCT = "mat1 and mat2 shapes cannot be multiplied (8x12 and 16x4)"


def is_retried(*crashes):
    return next_skip_mode(rehearsal(LoopCut(SITE, True, 6, 20_000, True), *crashes, status=1), "all") is not None


@pytest.mark.parametrize(
    "crash",
    [
        Crash("UnpicklingError", "Weights only load failed.", [SITE]),
        Crash("ModuleNotFoundError", "No module named 'seaborn'", [SITE]),
        Crash("TypeError", "evaluate() got an unexpected keyword argument 'split'", [SITE]),
        Crash("TypeError", "Object of type Tensor is not JSON serializable", [SITE]),
        Crash("TypeError", "can't convert cuda:0 device type tensor to numpy.", [SITE]),
        Crash("RuntimeError", "Missing key(s) in state_dict: module.weight", [SITE]),
        Crash("RuntimeError", PRODUCT, [LAYER, SITE]),
        Crash("NameError", "name 'modle' is not defined", [SITE], never_set=True),
    ],
    ids=lambda crash: crash.message[:30],
)
def test_an_error_that_no_cut_can_cause_is_the_jobs_own(crash):
    assert not is_retried(crash)


@pytest.mark.parametrize(
    "crash",
    [
        Crash("IndexError", "list index out of range", [SITE]),
        Crash("ValueError", "Found input variables with inconsistent numbers of samples: [640, 10000]", [SITE]),
        Crash("FileNotFoundError", "No such file or directory: 'epoch_50.pt'", [SITE]),
        Crash("ZeroDivisionError", "division by zero", [SITE]),
        Crash("KeyError", "'val_loss'", [SITE]),
        Crash("RuntimeError", PRODUCT, [SITE]),
        Crash("NameError", "name 'best' is not defined", [SITE]),
        Crash("TypeError", "unsupported format string passed to NoneType.__format__", [SITE]),
        Crash("TheJobsOwnError", "too few predictions", [SITE]),
    ],
    ids=lambda crash: crash.message[:30],
)
def test_an_error_that_a_cut_can_cause_is_retried(crash):
    assert is_retried(crash)


def test_a_bare_exit_status_is_retried():
    assert is_retried()
