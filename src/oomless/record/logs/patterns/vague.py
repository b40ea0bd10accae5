"""Errors that say that memory ran out, in a wording that no other pattern knows."""

from .base import ErrorPattern

_LACK = (
    r"out.?of.?(device|gpu|host|video)?.?memory|not enough .{0,20}? (memory|vram)|not enough ram"
    r"|insufficient .{0,12}? memory"
    r"|(failed|unable) to allocate|(could|can) not allocate|memory allocation .{0,30}? failed|cuda oom|gpu oom"
    r"|resource.?exhausted|errormemoryallocation"
)
NOT_A_HINT = r"^(?!.*\b(if|may|might|avoid|prevent|risk|in case|tip)\b)"
_STATEMENT = r"\W*(cuda|gpu|hip) (oom|out of memory)([.,:;]|$| (at|on|in|during|while|when)\b)"
_IS_ERROR = rf"{NOT_A_HINT}(?=.*(error|exception|fail|fatal|!$)|{_STATEMENT})"
_ON_GPU = r"(?=.*(cuda|gpu|vram|video mem|device|hip|xpu|npu|\bmps|metal|cublas|cudnn|torch\.outof|\bhbm))"

VAGUE = [
    ErrorPattern("vague", "gpu_oom", "likely", _LACK, on_line=_IS_ERROR + r"(?!.*\b(cpu|host)\b)" + _ON_GPU),
    ErrorPattern(
        "vague", "host_oom", "likely", _LACK, on_line=_IS_ERROR + r"(?=.*(memory|\bram\b|bytes|\d ?[kmg]i?b))"
    ),
]
