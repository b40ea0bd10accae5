"""tinytrainer."""

from __future__ import annotations

from ..rehearse.loops.driver import LoopDriver
from ..rehearse.loops.policy import Outlook
from . import Integration


class TinyTrainerDriver(LoopDriver):
    def __init__(self, trainer):
        self.trainer, self.step = trainer, int(trainer.step)

    def remaining(self):
        return self.trainer.steps - self.step

    def look_ahead(self, limit):
        every = self.trainer.validate_every
        before_validation = every - 1 - self.step % every if self.step < 2 * every else limit
        return Outlook(int(min(before_validation, self.remaining() - 1, limit)))

    def skip(self, count):
        self.trainer.step += count
        return True


def driver_for(frame):
    if frame.f_code.co_name == "fit" and frame.f_code.co_filename.endswith("tinytrainer.py"):
        return TinyTrainerDriver(frame.f_locals["self"])
    return None


INTEGRATION = Integration(driver=driver_for)
