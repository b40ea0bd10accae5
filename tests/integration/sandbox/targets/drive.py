"""Runs a command in a sandbox, for tests that need another user or other namespaces than pytest's own."""

import os
import subprocess
import sys
from pathlib import Path

from oomless.errors import UserError
from oomless.rehearse.sandbox import Sandbox

scratch, *command = sys.argv[1:]
try:
    with Sandbox(Path(scratch), writable=[]) as sandbox:
        arguments, env = sandbox.wrap(command, os.environ)
        status = subprocess.call(arguments, env=env)
        print(sandbox.mechanism, file=sys.stderr)
except UserError as error:
    sys.exit(str(error))
sys.exit(status)
