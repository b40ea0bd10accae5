"""Every way in which a log says that memory ran out or a job hung, and the messages that only look so.

Where two patterns overlap, the earlier one wins. A new pattern must hold one of the clues in skim.py.
"""

from .base import ErrorPattern
from .collectives import COLLECTIVES
from .gpu import GPU
from .host import HOST
from .libraries import LIBRARIES
from .loaders import LOADER
from .others import ECHO, ERROR, LOOK_ALIKES, REMARKS
from .vague import VAGUE

__all__ = ["ECHO", "ERROR", "LOG_PATTERNS", "PATTERNS", "ErrorPattern"]

PATTERNS = [*GPU, *HOST, *LOADER, *COLLECTIVES, *LOOK_ALIKES, *REMARKS]
# A record has measurements, and needs no guesses from wording.
LOG_PATTERNS = [*LIBRARIES, *PATTERNS, *VAGUE]
