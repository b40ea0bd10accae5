"""`oomless check` leaves checkpoints byte for byte as they were."""

from __future__ import annotations

import sys
from pathlib import Path

import pytest
import support

TARGETS = Path(__file__).parent / "targets"


@pytest.mark.parametrize("denied", ["", "unshare,mount"], ids=["as it is", "namespaces denied"])
def test_checkpoints_survive_a_script_that_rotates_them(denied, tmp_path, fingerprint, monkeypatch):
    folders = [tmp_path / "work/checkpoints", tmp_path / "archive"]
    for folder in folders:
        (folder / "step1").mkdir(parents=True)
        for name in ("last.pt", "best.pt", "epoch1.pt", "step1/model.pt"):
            (folder / name).write_text(f"weeks of training: {name}")
    before = [fingerprint(folder) for folder in folders]
    if denied:
        monkeypatch.setattr(support, "OOMLESS", [sys.executable, str(TARGETS / "deny.py"), denied, *support.OOMLESS])

    result = support.check(TARGETS / "rotate.py", folders[1], cwd=tmp_path / "work")

    assert [fingerprint(folder) for folder in folders] == before
    assert result.output.count("['best.pt'] ['bias', 'weight']") == 2, result
    assert result.report["failure"] is None, result
    assert sorted(path.name for path in (tmp_path / "work").iterdir()) == ["checkpoints", "record"]
