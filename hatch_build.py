"""Compiles the C parts into the wheel. `python hatch_build.py [FOLDER...]` rebuilds them in a checkout.

Each `native/` folder lists its products in `artefacts.json`, and they land in `built/` beside it.
Only a C compiler is needed. Without one, or outside Linux, the wheel is pure Python and cannot rehearse.
Warnings are not errors here, since a user's compiler may know new ones. `make lint` builds with -Werror.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = Path(__file__).resolve().parent / "src"
FLAGS = ["-std=c11", "-O2", "-fPIC", "-D_GNU_SOURCE", "-Wall", "-Wextra"]
REASON = "not-built.txt"


class NotBuilt(Exception):
    pass


def compile_artefact(folder: Path, artefact: dict[str, Any]) -> None:
    output = folder.parent / "built" / artefact["output"]
    output.parent.mkdir(parents=True, exist_ok=True)
    sources = sorted(str(path) for pattern in artefact["sources"] for path in folder.glob(pattern))
    draft = output.with_name(f".{output.name}.{os.getpid()}")  # running jobs keep the library that they mapped
    command = [*shlex.split(os.environ.get("CC", "cc")), *FLAGS, *sources, "-o", str(draft), *artefact["flags"]]
    try:
        done = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True, errors="replace")
    except OSError:
        raise NotBuilt(f"No C compiler was found when it was installed: `{command[0]}` did not run.") from None
    sys.stderr.write(done.stderr)
    if done.returncode:
        error = next((line for line in done.stderr.splitlines() if "error" in line), f"status {done.returncode}")
        raise NotBuilt(f"`{command[0]}` failed on {artefact['output']} when it was installed: {error}")
    draft.replace(output)


def compile_all(root: Path) -> None:
    for manifest in sorted(root.glob("**/artefacts.json")):
        (manifest.parent.parent / "built" / REASON).unlink(missing_ok=True)
        for artefact in json.loads(manifest.read_text()):
            compile_artefact(manifest.parent, artefact)


def leave_reason(root: Path, reason: str) -> None:
    """Put the reason in place of every product, so that `oomless check` can give it."""
    for manifest in root.glob("**/artefacts.json"):
        built = manifest.parent.parent / "built"
        shutil.rmtree(built, ignore_errors=True)
        built.mkdir()
        (built / REASON).write_text(reason, encoding="utf-8")


class NativeBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            return
        try:
            compile_all(SOURCE)
        except NotBuilt as error:
            if os.environ.get("OOMLESS_REQUIRE_NATIVE"):
                raise
            print(f"oomless will not be able to rehearse. {error}", file=sys.stderr)
            leave_reason(SOURCE, str(error))
            return
        build_data["pure_python"] = False
        platform = os.environ.get("OOMLESS_PLATFORM") or sysconfig.get_platform()
        build_data["tag"] = "py3-none-" + platform.replace("-", "_").replace(".", "_")


if __name__ == "__main__":
    try:
        for argument in sys.argv[1:] or [SOURCE]:
            compile_all(Path(argument).resolve())
    except NotBuilt as failure:
        sys.exit(str(failure))
