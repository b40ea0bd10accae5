"""Rules of the design that import-linter cannot hold."""

import ast
import collections
import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import oomless
from oomless.diagnose.causes.catalog import CAUSES
from oomless.diagnose.gaps import GAPS
from oomless.probe.fixes.table import FIXES
from oomless.record.plan import Plan

SOURCE, DOCS = Path(oomless.__file__).parent, Path(__file__).parents[2] / "docs"
NODES = [
    (str(path.relative_to(SOURCE)), node)
    for path in SOURCE.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_bytes()))
]


def test_no_class_name_has_two_meanings():
    names = collections.Counter(node.name.lstrip("_") for _, node in NODES if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_verdict_has_one_writer():
    stores = (
        (file, node) for file, node in NODES if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    )
    writers = {file for file, node in stores if node.attr in ("verdict", "unsure_because", "not_reached")}
    assert writers == {"diagnose/verdict.py"}


def test_observing_does_not_speak_of_rehearsals():
    files = [path for layer in ("observe", "hooks") for path in (SOURCE / "probe" / layer).rglob("*.py")]
    assert files and [path.name for path in files if "rehears" in path.read_text().lower()] == []


def test_every_gap_is_made_somewhere_and_every_code_and_cause_is_in_the_manual():
    made = {node.value for file, node in NODES if isinstance(node, ast.Constant) and file != "diagnose/gaps.py"}
    assert set(GAPS) <= made
    assert set(re.findall(r"^\| `(\w+)` \|", (DOCS / "gaps.md").read_text().partition("## Codes")[2], re.M)) == set(
        GAPS
    )
    manual = "".join(path.read_text() for path in DOCS.glob("*.md"))
    assert [cause for cause in CAUSES if f"`{cause}`" not in manual] == []


def test_the_table_of_fixes_is_the_plans():
    others = {"format", "rehearsed", "made_for", "batch", "accumulate", "survey"}
    assert set(FIXES) == {field.name for field in dataclasses.fields(Plan)} - others
    assert all((SOURCE / "probe" / "fixes" / f"{fix.part}.py").exists() for fix in FIXES.values() if fix.part)


def test_importing_oomless_loads_nothing_else():
    code = "import sys; before = set(sys.modules); import oomless; print(*set(sys.modules) - before)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split() == ["oomless"]


def test_an_unexpected_skip_fails_the_run(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    (tmp_path / "conftest.py").write_bytes((Path(__file__).parents[1] / "conftest.py").read_bytes())
    (tmp_path / "test_it.py").write_text("import pytest\ndef test_it(): pytest.skip('needs a GPU')")
    commands = ([sys.executable, "-m", "pytest", *options] for options in ([], ["--no-skips"]))
    assert [subprocess.run(each, cwd=tmp_path, capture_output=True).returncode for each in commands] == [0, 1]


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [DOCS.parent / "README.md", *DOCS.rglob("*.md")]:
        prose = "".join(page.read_text().split("```")[::2])
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []
