"""Logs and plans read the same however they were saved."""

import io
import random

import pytest
from built_records import out_of_memory

import oomless

LINES = [
    "Epoch 1: 10%|██▏ | 3/30 [00:01<00:09, 3.00it/s]",
    "开始训练模型，数据集已加载",
    "Données prêtes à Orléans",
    "\x1b[32mINFO\x1b[0m step 10 loss 0.3 🚀",
    "ok",
    "=" * 80,
]
ERROR = f"RuntimeError: {out_of_memory().message}\n"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "gbk", "shift_jis"]


def failure(data):
    report = oomless.explain(io.BytesIO(data))
    return report.verdict, report.failure and report.failure.requested_bytes


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_log_gives_its_failure_in_any_encoding(encoding):
    chance = random.Random(encoding)
    for _ in range(25):
        text = "".join(f"{line}\n" for line in chance.choices(LINES, k=chance.choice([0, 1, 5, 300]))) + ERROR
        assert failure(text.encode(encoding, "replace")) == ("fails", 1 << 30), text[:200]


@pytest.mark.parametrize("count", [1, 2, 300, 20_000])
def test_a_log_that_was_rotated_under_its_writer_starts_with_zeros(count):
    assert failure(bytes(count) + ERROR.encode()) == ("fails", 1 << 30)
