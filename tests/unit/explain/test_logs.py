"""What `explain` makes of logs."""

import json
import random
import re
import subprocess
import sys

import pytest
from log_samples import (
    BARE,
    CALL,
    DIRT,
    FORWARD,
    MAIN,
    SAMPLES,
    VLLM_START,
    answer,
    bar,
    explain,
    new_oom,
    old_oom,
    steps,
    traceback,
)

from oomless.errors import UserError
from oomless.record.logs.matches import squash
from oomless.record.logs.patterns import LOG_PATTERNS
from oomless.record.logs.skim import skim
from oomless.report.html import to_html
from oomless.sizes import GIB, MIB


@pytest.mark.parametrize("name", SAMPLES)
def test_each_dialect_gives_its_kind_and_cause(name):
    log, kind, cause = SAMPLES[name]
    report = explain(log)
    assert (report.failure.kind, [finding.cause for finding in report.findings]) == (kind, [cause] if cause else [])
    assert all(finding.remedies for finding in report.findings)


@pytest.mark.parametrize("dirt", DIRT)
def test_a_dirty_log_gives_the_answer_of_the_clean_one(dirt):
    for name, (log, _, _) in SAMPLES.items():
        if name != "diverged" or dirt not in ("rank", "two ranks", "stacked prefixes"):  # which re-rank it
            assert answer(explain(DIRT[dirt](log))) == answer(explain(log)), name


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (old_oom(), (512, 11264, 10240, 10496, 100)),
        (
            old_oom().replace("10.25 GiB reserved in total by PyTorch", "1.00 GiB cached"),
            (512, 11264, 10240, 11264, 100),
        ),
        (old_oom().replace("100.00 MiB free; ", "").replace("CUDA", "XPU"), (512, 11264, 10240, 10496, None)),
        (old_oom().replace("512.00", "512,OO"), (512, 11264, 10240, 10496, 100)),
        (new_oom().replace("capacity", "capacty").replace("GPU 0", "GPU "), (1024, 24576, 22528, 23040, 64)),
        (
            new_oom(pools="with 2.00 GiB allocated in private pools (e.g., CUDA Graphs), "),
            (1024, 24576, 22528, 23040, 64),
        ),
        (VLLM_START, (22016, 24576, None, None, 3584)),
        (new_oom(free="0 bytes"), (1024, 24576, 22528, 23040, 0)),
        (f"{old_oom().split('(')[0]}\n{new_oom()}", (1024, 24576, 22528, 23040, 64)),
        (
            "MPS backend out of memory (MPS allocated: 8.00 GB, other allocations: 1.00 GB, max allowed: 9.00 GB). "
            "Tried to allocate 256.00 MB on shared pool.",
            (256, 9216, 8192, None, None),
        ),
        (
            "Allocation on device 1 would exceed allowed memory. (out of memory)\nCurrently allocated     : 7.00 GiB\n"
            "Requested               : 1.00 GiB\nDevice limit            : 8.00 GiB\nFree "
            "(according to CUDA): 6.00 MiB",
            (1024, 8192, 7168, None, 6),
        ),
    ],
)
def test_the_figures_are_read_however_the_message_counts(message, expected):
    failure = explain(message).failure
    sizes = [getattr(failure, f"{name}_bytes") for name in ("requested", "capacity", "allocated", "reserved", "free")]
    assert tuple(None if size is None else size / MIB for size in sizes) == expected


def test_any_figures_survive_any_wrapping():
    rng = random.Random(1)
    for _ in range(150):
        sizes = [rng.randrange(100, 9999) / 100 for _ in range(4)]
        message, width = old_oom(*(f"{size:.2f} GiB" for size in sizes)), rng.randrange(25, 130)
        failure = explain("\n".join(message[at : at + width] for at in range(0, len(message), width))).failure
        read = [failure.requested_bytes, failure.allocated_bytes, failure.free_bytes, failure.reserved_bytes]
        assert read == [round(size * GIB) for size in sizes], (message, width)


def test_the_line_is_the_innermost_of_the_users_own():
    report = explain(traceback(old_oom(), MAIN, CALL, FORWARD, CALL))
    finding = report.findings[0]
    assert (finding.file, finding.line, finding.source) == ("/srv/net.py", 12, "return self.body(x)")
    assert report.next_commands[0] == "oomless check --gpu gtx1080ti -- python /srv/main.py YOUR_ARGUMENTS"


@pytest.mark.parametrize("printer", ["pass", "import rich.traceback; rich.traceback.install(show_locals=True)"])
def test_a_traceback_that_python_or_rich_really_printed(tmp_path, printer):
    script = tmp_path / "job.py"
    script.write_text(
        f"{printer}\ndef validate(message):\n    hint = 'received 0 items of ancdata'\n"
        f"    raise RuntimeError(message)\nvalidate({BARE.strip()!r})\n"
    )
    log = subprocess.run(
        [sys.executable, script], capture_output=True, env={"COLUMNS": "60", "FORCE_COLOR": "1"}
    ).stderr
    expected = ["gpu_oom", "validation", str(script), 4, 512 * MIB, 11 * GIB, 10 * GIB, 10496 * MIB, 100 * MIB]
    assert answer(explain(log)) == ("fails", expected, ["validation"])


@pytest.mark.parametrize(
    "frame",
    [
        "Cell In[7], line 31, in evaluate(net)",
        "<ipython-input-7-9f3a> in evaluate(net)",
        "File ~/e.py:31, in evaluate(net)",
    ],
)
def test_a_notebooks_traceback(frame):
    printed = [
        "\x1b[0;31mOutOfMemoryError\x1b[0m      Traceback (most recent call last)",
        f"{frame}\n     30     # Too many open files\n\x1b[0;32m---> 31\x1b[0m     y = net(x)\n     32 \n",
        "File /opt/site-packages/torch/nn/linear.py:114, in Linear.forward(self, input)\n--> 114     return f(input)\n",
        new_oom(),
    ]
    notebook = json.dumps({"cells": [{"outputs": [{"output_type": "error", "traceback": printed}]}]})
    for log in ("\n".join(printed), notebook):
        finding = explain(log).findings[0]
        assert (finding.cause, finding.line, finding.source) == ("validation", 31, "y = net(x)")


def test_another_process_is_never_answered_with_a_smaller_batch():
    listed = "Process 5 has 19.00 GiB memory in use. Process 6 has 4.90 GiB memory in use. "
    finding = explain(new_oom(listed, allocated="4.00 GiB")).findings[0]
    assert not any("batch" in remedy.summary for remedy in finding.remedies)
    assert finding.details[1:] == ["Process 5 holds 19.0 GiB"]  # the other is the job itself, seen from a container


def test_the_quick_test_of_a_pattern_passes_all_that_the_pattern_matches():
    for log, _, _ in SAMPLES.values():
        text = squash(log)
        for pattern in LOG_PATTERNS:
            regex = pattern.regex.replace(" ", "")
            found = re.search(pattern.regex, log, re.M) if pattern.whole_line else re.search(regex, text)
            assert not found or pattern.may_be_in(text), pattern.regex


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("RuntimeError: engine failed to allocate 2 GB of device memory", "gpu_oom"),
        ("[ERROR] worker 3: CUDA OOM", "gpu_oom"),
        ("ValueError: not enough memory to build the index", "host_oom"),
        ("RuntimeError: failed to allocate a port", "not_memory"),
        ("ValueError: bad flag. If you run out of memory, use another", "not_memory"),
        (f"Error: out of memory\n{old_oom()}", "gpu_oom"),
    ],
)
def test_an_unknown_error_that_names_memory_is_believed(log, kind):
    report = explain(log)
    assert report.failure.kind == kind


def test_an_error_after_a_mention_of_memory_does_not_clear_memory():
    report = explain(f"batch 3 hit OOM\n{traceback('TypeError: no loss', MAIN)}")
    assert "perhaps for lack of memory" in report.headline
    assert report.notes == ["The log does speak of memory: batch 3 hit OOM"]


def test_a_launchers_kill_is_blamed_on_ram_only_after_a_high_reading():
    def kind(percent, end=""):
        reading = f"CPU Virtual Memory:  used = 50.1 GB, percent = {percent}%\n"
        return explain(f"{reading}[launch.py:1:sigkill_handler] Killing subprocess 7\n{end}").failure.kind

    assert [kind(91.5), kind(12.0), kind(91.5, "exits with return code = 1")] == ["host_oom", *["not_memory"] * 2]


def test_a_fallback_is_no_failure_and_hides_none():
    warning = "Warning: Ran out of memory when regular VAE decoding, retrying with tiled VAE decoding.\n"
    assert (explain(warning).verdict, explain(warning).failure.kind) == ("unsure", "gpu_oom")
    assert explain(warning + "Killed").failure.kind == "host_oom"


@pytest.mark.parametrize(
    "log",
    [
        steps(30),
        "CUDA OOM handling enabled\n",
        f"Failed to allocate pinned memory, going on without\n{steps(9)}",
        "Tip: if you get CUDA out of memory errors, lower the batch size\nskip_batch_on_oom: true\nError: 0.23\n",
        f"{BARE}Batch size 64 failed, trying batch size 32\n{steps(9)}",
        '"OOMKilled": false,\nenemies killed: 4\n',
    ],
)
def test_a_log_with_no_failure_is_unsure(log):
    report = explain(log)
    assert (report.verdict, report.failure, report.findings) == ("unsure", None, [])


def test_a_weak_sign_is_not_stated_as_a_fact():
    report = explain("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR")
    assert (report.verdict, report.headline) == ("unsure", "The job may have run out of GPU memory")
    assert explain("Killed").headline == "The job probably ran out of CPU RAM"


def test_every_wording_is_found_in_the_middle_of_a_long_log():
    filler = b".\n" * (MIB // 2 - 20)  # so that each message lies across two blocks
    for name, (log, _, _) in SAMPLES.items():
        kept = skim([filler, log.encode(), filler])
        assert (log.encode() in kept, len(kept) < MIB // 2) == (True, True), name


def test_a_word_on_every_line_and_an_endless_line_hide_nothing():
    noise = ("Mean Squared Error: 0.1, Traceback off" + " " * 900 + "\n") * 2000
    endless = f"\r{bar('Epoch 1')}" * 20000
    log = SAMPLES["adam"][0]
    assert answer(explain(noise + endless + log + endless)) == answer(explain(log))


def test_mangled_logs_get_a_report_or_a_message():
    rng = random.Random(2)
    logs = [log for log, _, _ in SAMPLES.values()]
    for _ in range(400):
        dirty = rng.choice(list(DIRT.values()))("\n".join(rng.sample(logs, 2)))
        data = bytearray(dirty.encode() if isinstance(dirty, str) else dirty)
        for _ in range(rng.randrange(6)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.randrange(40)] = rng.choice([b"", b"\n", b"9" * 400, rng.randbytes(3), data[:50]])
        try:
            report = explain(bytes(data))
        except UserError:
            continue
        assert report.verdict != "ok"
        assert rng.random() > 0.03 or "</html>" in to_html(report)
