"""The report on a log."""

from __future__ import annotations

import re
import textwrap
from typing import cast

from ...record.frames import ExternalFrame, users_frame
from ...record.logs.matches import Log, LogMatch, squash
from ...record.logs.patterns.vague import NOT_A_HINT
from ...sizes import format_size
from ..advice.traits import JobTraits, stack_text
from ..causes.catalog import finding as catalog_finding
from ..gaps import gap
from ..model import Failure, Finding, Gpu, Kind, Report
from ..verdict import conclude
from . import gpu_causes
from .advice import remedies_for
from .collectives import collective_finding
from .commands import next_commands
from .first_failure import FirstFailure, first_failure, is_workers, recovered_lines
from .headlines import headline
from .host_causes import host_facts, host_finding
from .setting import FailureSetting, setting_of

# These errors are raised from a signal handler, so the frames above them are wherever the main process happened to be.
_UNRELATED_FRAMES = re.compile("iskilledbysignal|exitedunexpectedly")
_OWN_ADVICE = re.compile(r"(?<=\.) (?:Try|Make sure|Please|If you)\b")
_LACK_OF_MEMORY = re.compile(NOT_A_HINT + r".*(out ?of ?memory|not enough memory|\boom\b(?!\W{1,3}(0|false)))", re.I)
_LINES_BEFORE = 8
_SETTINGS, _AROUND = 600, 150  # the lines that show what the job is: at the log's start, and on each side of a failure
_MOST_REPEATS = 4
_MOST_TIPS = 3
_METHOD = "Only the log was read. The cause follows from its first failure's figures, traceback and last progress line."


def diagnose_log(log: Log) -> Report:
    first = first_failure(log)
    report = _failed(first, log) if first else _nothing_found(log)
    report.method.append(_METHOD)
    if log.truncated:
        report.notes.append("The compressed file is truncated. This covers the part that could be read.")
    return report


def _nothing_found(log: Log) -> Report:
    report = conclude(Report("This log shows no failure", "log"), [gap("clean_log")])
    if recovered_lines(log):
        report.notes.append("It ran out of GPU memory while it searched for a batch size, and recovered.")
    else:
        report.notes += _mention_of_memory(log)
    report.next_commands = next_commands(report, JobTraits(_excerpt(log, len(log.lines))))
    return report


def _failed(first: FirstFailure, log: Log) -> Report:
    match, pattern = first.match, first.match.pattern
    frames = () if _UNRELATED_FRAMES.search(squash(match.message)) else match.frames
    setting = _setting(first, frames, log)
    failure = _failure(first, frames, setting)
    mention = _mention_of_memory(log) if pattern.name == "error" and first.kind == "not_memory" else []
    if mention:
        setting.traits.add("mentions_memory")
    report = Report(headline(first, failure, setting.traits), "log", failure, notes=mention)
    doubtful = first.survived or pattern.weight in ("possible", "warning")
    finding, facts = _finding(first, log, setting)
    if finding and not doubtful:
        finding.file, finding.line, finding.source = failure.file, failure.line, failure.source
        finding.details += facts
        report.findings.append(finding)
    else:
        finding = None
        report.notes += facts
    if first.survived:
        report.gaps.append(gap("survived_error"))
    elif doubtful:
        report.gaps.append(gap("ambiguous_error", meaning=pattern.meaning))
    elif pattern.meaning and (pattern.weight != "proof" or not (finding or setting.site)):
        report.notes.append(pattern.meaning)
    if first.kind == "gpu_oom":
        report.gpus = _gpus(match)
        report.notes += _gpu_notes(match, finding, setting)
    remedies = remedies_for(setting.traits, finding)
    if finding:
        finding.remedies = remedies
    elif pattern.weight != "possible":
        report.notes += [f"Try: {remedy.summary}." for remedy in remedies[:_MOST_TIPS]]
    if first.last:
        last = textwrap.shorten(first.last.message, 120, placeholder=" ...")
        report.notes.append(f"The log's last error came after this failure, and may only follow from it: {last}")
    conclude(report)
    report.next_commands = next_commands(report, setting.traits, match.frames)
    return report


def _setting(first: FirstFailure, frames: tuple[ExternalFrame, ...], log: Log) -> FailureSetting:
    match = first.match
    told = [match, *(each for each in first.repeats[:_MOST_REPEATS] if each.writer == match.writer)]
    # A message's line may hold more than the message: a warning's file, or a prefix that names the library.
    messages = [text.replace("\n", "") for each in told for text in (each.message, _whole_line(log, each.line))]
    messages.append(first.node or "")
    excerpt = _excerpt(log, match.line)
    traits = JobTraits(stack_text(frames, messages) if len(frames) > 1 else stack_text(frames, [excerpt]), excerpt)
    traits.add(first.kind, match.pattern.name)
    before = [line.text for line in log.lines[: match.start][-_LINES_BEFORE:] if line.text.strip(" ^~")]
    setting = setting_of(frames, traits, messages, before)
    # A server outlives a request that fails, and FSDP warns once for each tensor. Neither drops batches.
    if first.swallowed and (match.pattern.name == "caught" or not traits.hold("inference|state_dict")):
        traits.add("swallowed")
    return setting


def _excerpt(log: Log, at: int) -> str:
    numbers = {*range(_SETTINGS), *range(max(at - _AROUND, 0), at + _AROUND)}
    return "\n".join(_whole_line(log, number) for number in sorted(numbers) if number < len(log.lines))


def _whole_line(log: Log, number: int) -> str:
    return log.lines[number].prefix + log.lines[number].text


def _mention_of_memory(log: Log) -> list[str]:
    """Quote a line that speaks of a lack of memory in a way that is not known to be a failure."""
    lines = (line.text for line in log.lines[-_SETTINGS:] if not line.ignored)
    said = next(filter(_LACK_OF_MEMORY.search, lines), None)
    return [f"The log does speak of memory: {textwrap.shorten(said, 160, placeholder=' ...')}"] if said else []


def _failure(first: FirstFailure, frames: tuple[ExternalFrame, ...], setting: FailureSetting) -> Failure:
    match, figures = first.match, first.match.figures
    failure = Failure(cast(Kind, first.kind), message=match.message, rank=match.rank)
    if first.kind != "not_memory":
        failure.phase = setting.phase
    failure.requested_bytes = figures.requested
    if first.kind == "gpu_oom":
        failure.capacity_bytes, failure.free_bytes, failure.gpu = figures.capacity, figures.free, figures.gpu
        failure.allocated_bytes, failure.reserved_bytes = figures.allocated, figures.reserved
    if at := users_frame(frames):
        failure.file, failure.line, failure.source = at.file, at.line or None, at.source
    return failure


def _finding(first: FirstFailure, log: Log, setting: FailureSetting) -> tuple[Finding | None, list[str]]:
    """The cause, and the facts that are worth saying with it or without one."""
    match, (traits, site, phase) = first.match, setting
    if first.kind == "collective_timeout":
        return collective_finding(first.repeats, log, traits)
    if not traits.hold("gpu_oom|forked_cuda"):
        return host_finding(first, phase, traits), host_facts(first)
    finding = gpu_causes.gpu_finding(match.figures, phase, site, traits) if first.kind == "gpu_oom" else None
    if finding is None and is_workers(match):
        return catalog_finding("worker_cuda_context"), []
    if finding is None:
        return None, [site.summary] if site and match.pattern.name != "fallback" else []
    if traits.hold("cache_budget|dispatch"):  # their figures are in the library's own sentence
        return finding, [textwrap.shorten(_OWN_ADVICE.split(match.message)[0], 320, placeholder=" ...")]
    return finding, []


def _gpus(match: LogMatch) -> list[Gpu]:
    """The GPU that an error message describes.

    A message tells what was held at one moment, so the peaks stay unknown.
    """
    figures = match.figures
    if figures.capacity is None and figures.allocated is None:
        return []
    return [Gpu(figures.gpu or 0, figures.capacity, breakdown=gpu_causes.breakdown(figures))]


def _gpu_notes(match: LogMatch, finding: Finding | None, setting: FailureSetting) -> list[str]:
    figures, traits, notes = match.figures, setting.traits, []
    if figures.capacity and max(figures.reserved or 0, figures.allocated or 0) > figures.capacity:
        why = (
            "vLLM's sleeping memory still counts"
            if traits.hold("vllm")
            else "the driver was probably spilling to CPU RAM"
        )
        notes.append(f"PyTorch held more than the GPU has, so {why}.")
    if traits.hold("state_dict") and not match.raised:
        notes.append("FSDP only warned and went on, so do not trust the file that it saved.")
    if finding:
        return notes
    if traits.hold("has_room"):
        free, requested = format_size(figures.free), format_size(figures.requested)
        notes.append(
            f"{free} was free for a request of {requested}, so the figures do not explain the failure. Another "
            "process may just have let go of memory, or the driver or the host may have refused."
        )
    elif traits.hold("unaccounted"):
        elsewhere = gpu_causes.unaccounted(figures)
        notes.append(
            f"The tensors and the request would fit, but {format_size(elsewhere)} was idle in the allocator or held "
            "elsewhere, such as by another process. This message does not say which."
        )
    elif not (match.pattern.meaning or setting.site):
        notes.append("The message has too few figures to tell why.")
    return notes
