"""The report on the screen, and as JSON."""

import dataclasses
import io
import json

import pytest
from rich.cells import cell_len

from oomless.diagnose.model import Failure, Report
from oomless.diagnose.verdict import conclude
from oomless.report.files import write_report
from oomless.report.json import to_json
from oomless.report.terminal import print_report
from oomless.sizes import GIB


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


def shown(report, kind=io.TextIOWrapper, encoding="utf-8"):
    file = kind(io.BytesIO(), encoding=encoding)
    print_report(report, file)
    return file.buffer.getvalue().decode(encoding)


def row(text, word):
    return " ".join(next(line for line in text.splitlines()[1:] if word in line).split())


def test_the_answer_the_figures_the_line_and_the_remedies(report):
    text = shown(report)
    assert text.startswith(f"✗ {report.headline}\n")
    assert row(text, "train ") == f"train {'█' * 13}{'░' * 15} 7.4 GiB"
    assert row(text, "validation ") == f"validation {'█' * 28}▶ 17.4 GiB needed"
    assert row(text, "train.py") == "train.py:41 pred = model.forward(images.cuda())"
    assert row(text, "no_grad") == "Do 1. Put line 41 under torch.no_grad() same results"
    assert row(text, "smaller images") == "2. Use smaller images changes results"
    for said in (
        *report.notes,
        *report.not_reached,
        *report.unsure_because,
        "512×2",
        "all_reduce",
        "RAM 6.0 GiB of 16",
    ):
        assert said in text


def test_colour_is_for_terminals_that_want_it(report, monkeypatch):
    assert "\x1b[" in shown(report, Terminal)
    assert "\x1b" not in shown(report)
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in shown(report, Terminal)


@pytest.mark.parametrize("columns", [40, 60, 80])
def test_only_commands_are_wider_than_the_terminal(report, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    *lines, command = shown(report).splitlines()
    assert max(map(cell_len, lines)) <= columns
    assert command.endswith(report.next_commands[0])


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp1252"])
def test_users_text_stays_text(report, with_text, encoding):
    text = shown(with_text(report, "[red]:fire:\x1b[2J\x9b\r\u202e\udcff模"), encoding=encoding)
    assert r"[red]:fire:\x1b[2J\x9b\x0d\u202e\xff" in text
    assert text.replace("\n", "").isprintable()


def test_64_gpus_fit_on_a_screen(report):
    first = report.gpus[0]
    healthy = dataclasses.replace(first, needed_bytes=None, peak_allocated_bytes=7 * GIB, phases={"train": 7 * GIB})
    report.gpus = [dataclasses.replace(healthy, index=n % 8, node=f"n{n // 8}") for n in range(64)]
    report.gpus[11] = dataclasses.replace(first, index=3, node="n1")
    report.failure.gpu, report.failure.node = 3, "n1"
    text = shown(report)
    assert "GPU 3 on n1" in text
    assert row(text, "63 GPUs on 8 nodes").endswith("7.4 GiB")
    for number, gpu in enumerate(report.gpus):
        gpu.capacity_bytes += number
    assert len(shown(report).splitlines()) <= len(text.splitlines()) + 3


def test_a_scripts_own_error_is_shown_with_a_short_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failure = Failure("not_memory", file=str(tmp_path / "src/a.py"), line=3, message="KeyError: 'label'")
    text = shown(conclude(Report("It failed", "run", failure)))
    assert text == "✗ It failed\n\n  Error  src/a.py:3\n         KeyError: 'label'\n"


def test_json_is_strict(report):
    report.findings[0].evidence = {"rate": float("nan"), (1, 2): {3}, "name": "\udcff"}
    assert json.loads(to_json(report).encode("ascii"))["findings"][0]["evidence"] == {
        "rate": None,
        "(1, 2)": [3],
        "name": "\udcff",
    }


def test_writing_again_replaces_both_files(report, tmp_path):
    write_report(report, tmp_path)
    write_report(conclude(Report("It fits", "check")), tmp_path)
    assert {path.name: "It fits" in path.read_text() for path in tmp_path.iterdir()} == {
        "report.json": True,
        "report.html": True,
    }
