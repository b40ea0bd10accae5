"""The tutorial's commands print what it shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import on_virtual_gpus

ROOT = Path(__file__).parents[2]


def words(text):
    """The text without its layout and figures, which move with torch's release."""
    return re.sub(r"\d[\d.,]*", "0", " ".join(text.split()))


def test_each_command_prints_what_the_tutorial_shows(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    steps = re.findall(r"```console\n\$ (.*?)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    assert [command.split()[1] for command, _ in steps] == ["check", "compare", "fit", "run", "explain"]
    for command, shown in steps:
        env = dict(on_virtual_gpus("t4", tmp_path) if command.startswith("oomless run") else os.environ)
        env.update(PATH=f"{Path(sys.executable).parent}:{env['PATH']}", XDG_STATE_HOME=str(tmp_path), LC_ALL="C.UTF-8")
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
        printed = done.stdout + done.stderr
        assert [part for part in shown.split("  ...\n") if words(part) not in words(printed)] == [], printed
