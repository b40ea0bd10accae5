"""tinytrainer."""

from __future__ import annotations

from ..rehearse.loops.driver import LoopDriver
from ..rehearse.loops.policy import Place, Trigger
from . import Integration


class TinyTrainerDriver(LoopDriver):
    def __init__(self, trainer):
        self.trainer = trainer

    def remaining(self):
        return self.trainer.steps - self.trainer.step

    def triggers(self, firings):
        step, every = self.trainer.step, self.trainer.validate_every
        due = every - step % every
        wanted = step // every < firings and due <= self.remaining()
        return [Trigger(Place("validation", 0), due, due)] if wanted else []

    def skip(self, count):
        self.trainer.step += int(count)
        return True


def driver_for(frame):
    if frame.f_code.co_name == "fit" and frame.f_code.co_filename.endswith("tinytrainer.py"):
        return TinyTrainerDriver(frame.f_locals["self"])
    return None


INTEGRATION = Integration(driver=driver_for)
