"""Compiles the C parts into the wheel. `python hatch_build.py [FOLDER...]` rebuilds them in a checkout.

Each `native/` folder lists its products in `artefacts.json`, and they land in `built/` beside it.
Only a C compiler is needed. On other systems than Linux the wheel is pure Python, and offers `explain`.
Warnings are not errors here, since a user's compiler may know new ones. `make lint` builds with -Werror.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = Path(__file__).resolve().parent / "src"
FLAGS = ["-std=c11", "-O2", "-fPIC", "-D_GNU_SOURCE", "-Wall", "-Wextra"]


def compile_artefact(folder: Path, artefact: dict[str, Any]) -> None:
    output = folder.parent / "built" / artefact["output"]
    output.parent.mkdir(parents=True, exist_ok=True)
    sources = sorted(str(path) for pattern in artefact["sources"] for path in folder.glob(pattern))
    draft = output.with_name(f".{output.name}.{os.getpid()}")  # running jobs keep the library that they mapped
    compiler = shlex.split(os.environ.get("CC", "cc"))
    try:
        subprocess.run([*compiler, *FLAGS, *sources, "-o", str(draft), *artefact["flags"]], cwd=folder, check=True)
    except FileNotFoundError:
        sys.exit(f"oomless needs a C compiler, and `{compiler[0]}` was not found. Install gcc or clang, or set CC.")
    draft.replace(output)


def compile_all(root: Path) -> None:
    for manifest in sorted(root.glob("**/artefacts.json")):
        for artefact in json.loads(manifest.read_text()):
            compile_artefact(manifest.parent, artefact)


class NativeBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            return
        compile_all(SOURCE)
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")


if __name__ == "__main__":
    for argument in sys.argv[1:] or [SOURCE]:
        compile_all(Path(argument).resolve())
