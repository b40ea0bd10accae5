"""How ranks say that they waited too long for each other."""

from .base import ErrorPattern

_SYMPTOM = "A timeout is a symptom. The ranks that report it are the ones that waited, so look at what the others did."

COLLECTIVES = [
    ErrorPattern(
        "collective",
        "collective_timeout",
        "proof",
        r"caught collective operation timeout|watchdog got stuck for|heartbeat monitor timed out"
        r"|ran for \d+ (ms|milliseconds) before timing out|watchdog callback timed out|timeout at nccl work"
        r"|dump signal due to a collective timeout|detected a collective timeout"
        r"|timeout watchdog detected operation timeout|nccl operation timed out|collective operation timed out",
        _SYMPTOM,
        outside=True,
    ),
    ErrorPattern(
        "collective",
        "collective_timeout",
        "possible",
        r"we are taking the entire process down|error or timeout\) detected by watchdog|failure detected by watchdog",
        "NCCL's watchdog says this after a timeout or an error. The line that tells which is not in this log.",
        outside=True,
    ),
    ErrorPattern(
        "collective",
        "collective_timeout",
        "proof",
        r"timed out waiting \d+ ms for (recv|send)|timeout waiting for key|timed out initializing process group"
        r"|timed out after \d+ seconds waiting for clients|error: socket timeout",
        _SYMPTOM,
    ),
]
