"""An install on a machine with no C compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import oomless

ROOT = Path(__file__).parents[2]


def test_without_a_compiler_run_works_and_check_says_what_is_missing(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    subprocess.run(build, cwd=tmp_path, env={**os.environ, "CC": "no-such-cc"}, check=True)
    (wheel,) = tmp_path.glob("dist/*-none-any.whl")
    shutil.unpack_archive(wheel, tmp_path / "installed", "zip")
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "installed")}}
    assert oomless("run", "--", "echo", "ran", **options).stdout == "ran\n"
    result = oomless("check", "--gpu", "t4", "--", "true", **options)
    assert result.status == 2 and "No C compiler was found" in result.stderr, result
