"""Tells the phase of training from the names in a stack, or from what a job printed last."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from ...record.frames import ExternalFrame

_COMPUTES = re.compile(r"forward|backward|closure|_call_impl")
_TRAINS = re.compile(r"backward|train(ing)?_(step|batch|iter)")
_LOADS = re.compile(
    r"load_?(from_|sharded_|model_|pretrained_)?(state_dict|checkpoint|ckpt|weights|pretrained)|from_pretrained"
    r"|^_?(resume|restore)($|_(from|or|check|train|model|state|optim))|restore_location|_cuda_deserialize|^load_(torch_)?file$"
)
_SAVES = re.compile(r"^_?save($|_(checkpoint|ckpt|model|pretrained))")
_OPTIMIZER_FILE = re.compile(r"optim|adam|sgd|lamb\b|lion")
_OPTIMIZER_STEPS = re.compile(r"^_?step$|_init_group|init_state|_(single|multi)_tensor_|^adamw?$")
_EVALUATES = re.compile(r"(^|_)(val|valid|validate|validation|validator|eval|evaluate|evaluation|evaluator|test)(_|$)")
# Libraries also validate arguments and evaluate expressions.
_LIBRARY_EVALUATES = re.compile(
    r"^_?(run_|do_)?(evaluate|validate)$|^(validation|evaluation|prediction|val|eval|test)_(step|loop)$|sanity_check"
)
_NOT_DATA = re.compile(r"(^|_)(args?|config|cfg|inputs?|params?|sdf|fn|func|sh)(_|$)")

_SAYS_VALIDATION = re.compile(
    r"\b(val|valid|validat(e|ing|ion)|eval|evaluat(e|ing|ion)|test|testing|sanity check(ing)?)\b"
    r"(?![ /-]?(loss|acc|set|data(set)?\b|size|samples|images|metric|score|results?:)|\s*[=/.]\w)"
)
_SAYS_LOADING = re.compile(r"\b(load|restor|resum)ing\b.{0,30}(checkpoint|ckpt|weights|state.dict)|\bresuming from")
_SAYS_DONE = re.compile(r"100%|\b(done|finished|complete|completed|loaded)\b|(loss|acc\w*|map|iou)\W{1,3}\d")
_COUNTER = re.compile(r"\d+%|(\d+) ?/ ?(\d+)")
_FIGURES = re.compile(r"\d% ?\||\[\d+:\d\d|[\w/]+=")  # a bar's label ends here, before such things as val_loss=0.3
_WRAPPED_BAR = re.compile(r"\d%[^\]%]{0,500}\]")
_LOOK_BACK = 3


def phase_of_stack(frames: tuple[ExternalFrame, ...]) -> str | None:
    """Infer the phase from a stack, inside out: `step` may call a closure, and an evaluation a forward pass."""
    computing = False
    for frame in reversed(frames):
        function, path = frame.function.rpartition(".")[2].lower(), frame.path.lower()
        if _TRAINS.search(function):
            return "train"
        computing = computing or bool(_COMPUTES.search(function))
        if _evaluates(frame, function):
            return "validation"
        if computing:
            continue
        if _SAVES.search(function):
            return "save"
        if _LOADS.search(function) or (path.endswith("torch/serialization.py") and "load" in function):
            return "resume"
        if function == "optimizer_step" or (
            _OPTIMIZER_STEPS.search(function) and _OPTIMIZER_FILE.search("/".join(path.split("/")[-3:]))
        ):
            return "optimizer"
    return _phase_of_source(frames[-1].source or "") if frames and not computing else None


def phase_of_output(lines: list[str], frames: tuple[ExternalFrame, ...]) -> str | None:
    """The phase that the last lines show to be under way."""
    if lines and not frames and lines[-1].startswith("  ") and (phase := _phase_of_source(lines[-1])):
        return phase  # all that was pasted of the traceback is its last line of source
    unwrapped = _WRAPPED_BAR.sub(lambda bar: bar[0].replace("\n", ""), "\n".join(lines).lower())
    for text in reversed(unwrapped.splitlines()[-_LOOK_BACK:]):
        label = _FIGURES.split(text, maxsplit=1)[0]
        counters = list(_COUNTER.finditer(text))
        finished = "100%" in text or (counters[-1][1] or 0) == counters[-1][2] if counters else _SAYS_DONE.search(text)
        if _SAYS_LOADING.search(label):
            return None if finished or computes(frames) else "resume"
        if _SAYS_VALIDATION.search(label) and not re.search(r"\btrain", label):
            return None if finished else "validation"
        if counters or re.search(r"train|epoch|loss|\bstep|\biter", text):
            return None
    return None


def computes(frames: tuple[ExternalFrame, ...]) -> bool:
    return any(_COMPUTES.search(frame.function) for frame in frames)


def in_worker(frames: tuple[ExternalFrame, ...]) -> bool:
    return any(frame.function == "_worker_loop" for frame in frames)


def _evaluates(frame: ExternalFrame, function: str) -> bool:
    if not frame.is_users:
        return "/torch/" not in frame.path and bool(_LIBRARY_EVALUATES.search(function))
    names = [function, PurePosixPath(frame.path).stem.lower().replace("test", "")]
    if "train" in function:
        return False
    return any(_EVALUATES.search(name) and "train" not in name and not _NOT_DATA.search(name) for name in names)


def _phase_of_source(source: str) -> str | None:
    """Infer the phase from a line of source, for a traceback that was cut off above the library's frames."""
    if re.search(r"torch\.load\(|load_state_dict\(|safe_open\(|load_file\(|from_pretrained\(", source):
        return "resume"
    return "optimizer" if re.search(r"opt\w*\.step\(\)|exp_avg", source) else None
