"""What the first release stored still opens, and gives the reports that it gave.

The records, plans, reports and the pickle here were written by commit a70daac, with paths made neutral. They are never
written again. A later report may word things otherwise and add fields, but every figure, name and line must stay.
"""

import json
import pickle
import re
from pathlib import Path

import pytest

import oomless
from oomless.record.plan import Plan, Site
from oomless.record.plan_file import read_plan, write_plan
from oomless.record.reader import read_record

HERE = Path(__file__).parent
NAMES = sorted(path.stem for path in HERE.glob("reports/*.json"))
SENTENCES = {"headline", "summary", "details", "not_reached", "unsure_because", "notes", "method", "waits_for"}
FACTS = re.compile(r"`[^`]*`|[\w.]+\.py:\d+|\d[\d,.]*\d(?: [KMGT]iB)?|\d(?: [KMGT]iB)?")


def as_released(now, then, key=""):
    """Both values, without the fields that were added and with each sentence reduced to the facts in it."""
    if isinstance(now, dict) and isinstance(then, dict):
        pairs = {name: as_released(now.get(name, "MISSING"), value, name) for name, value in then.items()}
        return tuple({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        pairs = [as_released(*pair, key) for pair in zip(now, then, strict=True)]
        return tuple([pair[side] for pair in pairs] for side in (0, 1))
    if key in SENTENCES and isinstance(now, str) and isinstance(then, str):
        return FACTS.findall(now), FACTS.findall(then)
    return now, then


@pytest.mark.parametrize("name", NAMES)
def test_a_record_gives_the_report_that_it_gave(name):
    folder = HERE / "records" / name
    report = oomless.explain(folder)
    report.next_commands = [re.sub("--from .*", "--from RECORD_DIR", each) for each in report.next_commands]
    now, then = as_released(json.loads(report.to_json()), json.loads((HERE / "reports" / f"{name}.json").read_text()))
    assert now == then
    assert read_record(folder).undecoded == 0
    assert report.headline.split()[0] in str(report) and "<iframe" in report._repr_html_()


def test_the_records_cover_every_verdict_and_command():
    reports = [json.loads((HERE / "reports" / f"{name}.json").read_text()) for name in NAMES]
    assert {each["verdict"] for each in reports} == {"ok", "fails", "unsure"}
    assert {name.partition("-")[0] for name in NAMES} == {"check", "run", "fit"}


def test_a_plan_with_every_key_opens_whole():
    assert read_plan(HERE / "every-key.toml") == Plan(
        rehearsed=True,
        made_for=["python", "train.py", "--batch", "{batch}", "--accumulate", "{accumulate}"],
        drop_graph=[Site("train.py", 41, "pred = model.forward(images)")],
        load_to_cpu=[Site("tools/resume.py", 38, 'state = torch.load("last.pt")')],
        expandable_segments=True,
        raise_descriptor_limit=True,
        share_datasets=True,
        keep_cuda_out_of_workers=True,
        recompute=["Net.layer1.0", "Net.features[0:6]"],
        offload_above=12 << 30,
        batch=16,
        accumulate=4,
    )


@pytest.mark.parametrize("path", sorted(HERE.rglob("*.toml")), ids=lambda path: path.parent.name)
def test_a_plan_is_written_as_it_was_but_for_its_comments(tmp_path, path):
    write_plan(read_plan(path), tmp_path / "plan.toml")
    now, then = (
        sorted(re.sub("(?m)^# (?!Use with).*", "", each.read_text()).splitlines())
        for each in (tmp_path / "plan.toml", path)
    )
    assert now == then


def test_pickled_shared_containers_open():
    stored = pickle.loads((HERE / "shared.pickle").read_bytes())
    assert (type(stored["list"]), type(stored["dict"])) == (oomless.SharedList, oomless.SharedDict)
    assert stored["list"] == [{"id": n, "boxes": [n, n + 1]} for n in range(3)]
    assert dict(stored["dict"]) == {"cat": 1, ("a", 2): [3]}
