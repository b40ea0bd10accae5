"""A report on one screen: the answer, the figures, why, and what to do. The page and the JSON hold the rest."""

from __future__ import annotations

import contextlib
import os
import re
from typing import TextIO

from ..diagnose.model import Remedy, Report
from ..sizes import format_size
from . import durations, words
from .gpu_bars import Bar, GpuGroup, fold_gpus
from .screen import Screen
from .text import shorten

_MARKS = {"ok": ("✓", "green"), "fails": ("✗", "red"), "unsure": ("?", "yellow")}
_MOST_GPUS = 4
_MOST_FINDINGS = 3
_MOST_DETAILS = 4
_MOST_REMEDIES = 5
_MOST_ITEMS = 5
_MOST_MESSAGE_LINES = 6
_LONGEST_MESSAGE_LINE = 300
_LONGEST_PATH = 48
_NOTABLE = 0.5  # shared memory and open files are shown from this share of their limit


def print_report(report: Report, file: TextIO) -> None:
    screen = Screen(file)
    mark, colour = _MARKS[report.verdict]
    screen.headline(mark, report.headline, colour)
    figures = (_gpus, _need, _host, _steps_run, _time)
    reasons = (_why, _error, _holders, _threads, _doubts, _options, _plan, _remedies, _notes, _next)
    for block in (_comparison,) if report.comparison else (*figures, *reasons):
        block(screen, report)
    file.flush()


def _gpus(screen: Screen, report: Report) -> None:
    groups = [group for group in fold_gpus(report) if group.bars()]
    if not groups:
        return
    first, others = groups[0], groups[1:_MOST_GPUS]
    screen.block("GPU")
    title = first.title if len(report.gpus) > 1 or first.gpu.index else ""
    overhead = first.gpu.overhead_bytes if first.gpu.phases or not first.gpu.breakdown else None
    about = first.description + (
        f" (figures include {format_size(overhead)} for the CUDA context and libraries)" if overhead else ""
    )
    if title or about:
        screen.paragraph(": ".join(part for part in (title, about.strip()) if part))
    rows = [(first, bar) for bar in first.bars()]
    for group in others:
        if bar := group.fullest():
            differs = group.description != first.description
            remark = ", ".join(part for part in (bar.remark, differs and group.description) if part)
            rows.append((group, Bar(group.title, bar.bytes, remark, bar.alarm)))
    label_width = max(screen.text(bar.label).cell_len for _, bar in rows)
    for number, (group, bar) in enumerate(rows, 1):
        _bar(screen, group, bar, min(label_width, screen.width // 3))
        if number == len(first.bars()) and first.gpu.phases and first.parts():
            screen.paragraph(first.account(), "dim")
    if hidden := sum(len(group.alike) for group in groups[_MOST_GPUS:]):
        screen.paragraph(f"and {hidden} more, none of them fuller", "dim")


def _bar(screen: Screen, group: GpuGroup, bar: Bar, label_width: int) -> None:
    label = screen.clipped(bar.label, label_width)
    label.pad_right(label_width + 1 - label.cell_len)
    cells = max(min(screen.width - label_width - 20, 28), 4)
    drawn = screen.bar(bar.bytes / group.scale, cells, "red" if bar.alarm else "cyan")
    figure = screen.text(f"{format_size(bar.bytes):>9}", "bold red" if bar.alarm else "")
    remark = screen.text(f" {bar.remark}", "bold red" if bar.alarm else "dim")
    if label.cell_len + drawn.cell_len + figure.cell_len + remark.cell_len <= screen.width or not bar.remark:
        screen.line(label, drawn, figure, remark)
    else:
        screen.line(label, drawn, figure)
        screen.paragraph(bar.remark, str(remark.style), lead=" " * label.cell_len)


def _comparison(screen: Screen, report: Report) -> None:
    table = [[screen.text(cell) for cell in line] for line in durations.comparison_table(report.comparison)]
    widths = [max(cell.cell_len for cell in column) for column in zip(*table, strict=True)]
    screen.block("GPUs")
    for row, line in zip([None, *report.comparison], table, strict=True):
        for number, (cell, width) in enumerate(zip(line, widths, strict=True)):
            cell.style = "bold" if row is None else _MARKS[row.verdict][1] if number == 1 else ""
            cell.align("left" if number < 2 else "right", width)
            cell.pad_right(2)
        screen.line(*line)
    _items(screen, "Why", [f"{row.gpu}: {row.headline}" for row in report.comparison if row.verdict != "ok"])
    if need := report.verdict == "fails" and words.need(report):
        _items(screen, "Needs", [need])
    _items(screen, "Doubt", report.unsure_because)


def _options(screen: Screen, report: Report) -> None:
    table = durations.options_table(report.options)[: _MOST_ITEMS + 1]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    screen.block("Tried")
    for number, (*figures, summary) in enumerate(table):
        lead = "".join(cell.ljust(width + 2) for cell, width in zip(figures, widths, strict=False))
        if screen.width < 2 * len(lead):
            screen.paragraph(lead + summary, "" if number else "bold")
        else:
            screen.paragraph(summary, "" if number else "bold", lead=lead)
    _more(screen, len(report.options) - _MOST_ITEMS if table else 0)


def _need(screen: Screen, report: Report) -> None:
    if need := words.need(report):
        _items(screen, "Needs", [need])


def _time(screen: Screen, report: Report) -> None:
    screen.block("Time")
    for line in durations.time_lines(report.time) if report.time else ():
        screen.paragraph(line)


def _host(screen: Screen, report: Report) -> None:
    gauges = [
        gauge for gauge in words.host_gauges(report.host) if gauge.label == "RAM" or (gauge.share or 0) >= _NOTABLE
    ]
    if gauges:
        screen.block("Host")
        over = any((gauge.share or 0) >= 1 for gauge in gauges)
        screen.paragraph(", ".join(f"{gauge.label} {gauge.text}" for gauge in gauges), "red" if over else "")


def _steps_run(screen: Screen, report: Report) -> None:
    if report.coverage:
        screen.block("Steps")
        screen.paragraph(words.coverage(report.coverage))


def _why(screen: Screen, report: Report) -> None:
    for number, finding in enumerate(report.findings[:_MOST_FINDINGS]):
        screen.block("Also" if number else "Why")
        screen.paragraph(finding.summary)
        _code(screen, finding.file, finding.line, finding.source)
        for detail in finding.details[: _MOST_DETAILS // 2 if number else _MOST_DETAILS]:
            screen.paragraph(detail, "dim")
    _more(screen, len(report.findings) - _MOST_FINDINGS)


def _error(screen: Screen, report: Report) -> None:
    failure = report.failure
    if failure is None or (report.findings and failure.kind != "not_memory"):
        return
    screen.block("Error" if report.verdict == "fails" else "Log")
    _code(screen, failure.file, failure.line, failure.source)
    if failure.kind == "gpu_oom" and failure.requested_bytes and failure.free_bytes is not None:
        # The rest of PyTorch's message is in the bars, or is the same advice whatever the cause.
        screen.paragraph(
            f"Asked for {format_size(failure.requested_bytes)}, with {format_size(failure.free_bytes)} free"
        )
        return
    lines = [line for line in (failure.message or "").splitlines() if line.strip()]
    if lines and lines[0].startswith("Traceback"):
        lines = lines[-_MOST_MESSAGE_LINES:]  # the error comes last
    for line in lines[:_MOST_MESSAGE_LINES]:
        screen.paragraph(shorten(line.rstrip(), _LONGEST_MESSAGE_LINE))


def _holders(screen: Screen, report: Report) -> None:
    unexplained = report.failure is not None and report.failure.kind == "gpu_oom" and not report.findings
    if report.origin != "snapshot" and not unexplained:
        return
    screen.block("Held")
    for holder in report.holders[:_MOST_ITEMS]:
        size = screen.text(f"{format_size(holder.bytes):>9}  ")
        where = screen.text(_place(holder.file, holder.line), "cyan")
        room = max(screen.width - size.cell_len - where.cell_len - 2, 16)
        screen.line(
            size, where, "  " if where else "", screen.clipped(holder.source or words.holder_name(holder), room)
        )


def _threads(screen: Screen, report: Report) -> None:
    screen.block("Waits")
    groups = words.fold_threads(report)
    groups = [group for group in groups if group[1].at or not group[1].stack] or groups  # libraries' helpers wait too
    for names, thread in groups[:_MOST_ITEMS]:
        screen.paragraph(f"{names}: {thread.waits_for}" if thread.waits_for else names)
        if at := words.waiting_place(thread):
            _code(screen, at.file, at.line, at.source or at.function, lead="  ")
    _more(screen, len(groups) - _MOST_ITEMS)


def _doubts(screen: Screen, report: Report) -> None:
    _items(screen, "Doubt", [reason for reason in report.unsure_because if reason != report.headline])
    _items(screen, "Unseen", [part for part in report.not_reached if part not in report.unsure_because])
    screen.block("Shapes")
    if report.invented_shapes:
        screen.paragraph("These sizes came from synthetic values, and real data may give others:")
    for shape in report.invented_shapes[:_MOST_FINDINGS]:
        _code(screen, shape.file or "an unknown line", shape.line, words.shape_words(shape))
    _more(screen, len(report.invented_shapes) - _MOST_FINDINGS)


def _plan(screen: Screen, report: Report) -> None:
    _steps(screen, "Plan", report.plan)


def _remedies(screen: Screen, report: Report) -> None:
    remedies = words.remedies_of(report.findings[:_MOST_FINDINGS])
    _steps(screen, "Do", remedies[:_MOST_REMEDIES])
    _more(screen, len(remedies) - _MOST_REMEDIES)


def _notes(screen: Screen, report: Report) -> None:
    _items(screen, "Note", report.notes)


def _next(screen: Screen, report: Report) -> None:
    screen.block("Next")
    for command in report.next_commands:
        screen.line(screen.text(command, "bold"))


def _steps(screen: Screen, label: str, remedies: list[Remedy]) -> None:
    screen.block(label)
    for number, remedy in enumerate(remedies, 1):
        tag = screen.text(words.effect(remedy).ljust(15), "green" if remedy.same_results else "yellow")
        screen.paragraph(remedy.summary, lead=f"{number}. ", tag=tag)


def _items(screen: Screen, label: str, items: list[str]) -> None:
    screen.block(label)
    for item in items[:_MOST_ITEMS]:
        screen.paragraph(item, lead="- " if len(items) > 1 else "")
    _more(screen, len(items) - _MOST_ITEMS)


def _code(screen: Screen, file: str | None, line: int | None, source: str | None, lead: str = "") -> None:
    if not file:
        return
    where = screen.text(lead + _place(file, line), "cyan")
    code = screen.clipped((source or "").strip(), screen.width - len(lead) - 2)
    if not code or where.cell_len + 3 + code.cell_len <= screen.width:
        screen.line(where, "   ", code)
    else:
        screen.line(where)
        screen.line(lead, "  ", code)


def _place(file: str | None, line: int | None) -> str:
    """Name a line relative to the current folder, or else by the end of a long path.

    The page and the JSON have it whole.
    """
    with contextlib.suppress(OSError):  # the current folder may be gone
        file = file and file.removeprefix(os.getcwd() + os.sep)
    if file and len(file) > _LONGEST_PATH and (end := re.search(r"(?<=.{4})([/\\][^/\\]+){2}$", file)):
        file = f"...{end[0]}"
    return words.place(file, line)


def _more(screen: Screen, hidden: int) -> None:
    if hidden > 0:
        screen.paragraph(f"and {hidden} more in report.html", "dim")
