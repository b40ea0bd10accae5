"""The plan and its file."""

import random

import pytest

from oomless.errors import UserError
from oomless.record.plan import Plan, Site
from oomless.record.plan_file import check_sites, read_plan, write_plan

SITE = Site("train.py", 2, "pred = model(x)")
FULL = Plan(
    rehearsed=True,
    made_for=["python", "träin.py", "--batch={batch}"],
    drop_graph=[SITE],
    load_to_cpu=[Site("train.py", 1, 'state = torch.load("a")')],
    expandable_segments=True,
    share_datasets=True,
    recompute=["Net.body[0:3]", "Net.head"],
    offload_above=3 << 30,
    batch=4,
)


def random_plan(rng):
    def text():
        return "x" + "".join(rng.choices("ab \"'\\\n\t#[]=é✓\x1b\x7f", k=rng.randrange(40)))

    def sites():
        return [Site(text(), rng.randint(1, 9999), text()) for _ in range(rng.randrange(3))]

    flags = ("rehearsed", "expandable_segments", "raise_descriptor_limit", "share_datasets", "keep_cuda_out_of_workers")
    return Plan(
        made_for=[text() for _ in range(rng.randrange(8))],
        drop_graph=sites(),
        load_to_cpu=sites(),
        recompute=[f"Net.layers.{i}" + rng.choice(["", "[2:5]"]) for i in range(rng.randrange(20))],
        offload_above=rng.choice([None, 0, rng.randrange(1, 1 << 37), rng.randint(1, 9999) << 20]),
        batch=rng.choice([None, 7]),
        accumulate=rng.choice([None, 1, 3]),
        micro_batch=rng.choice([None, 2]),
        optimizer=rng.choice([None, "adafactor"]),
        gradient_checkpointing=rng.random() < 0.5,
        **{flag: rng.random() < 0.5 for flag in flags},
    )


def test_any_plan_survives_its_file(tmp_path):
    rng = random.Random(0)
    for _ in range(200):
        plan = random_plan(rng)
        write_plan(plan, tmp_path / "plan.toml")
        assert read_plan(tmp_path / "plan.toml") == plan


def test_a_damaged_file_is_read_or_refused_in_words(tmp_path):
    path, rng = tmp_path / "plan.toml", random.Random(1)
    write_plan(FULL, path)
    original, refused = path.read_bytes(), 0
    for _ in range(1500):
        data = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(6)] = rng.choice([b"", b"[", b"0", b'"', b"\n", b"-1", b"{}", b"\xff", b"."])
        path.write_bytes(data)
        try:
            plan = read_plan(path)
            assert plan.to_settings(tmp_path)["format"] == 1
        except UserError:
            refused += 1
    assert 500 < refused < 1500


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_plan_saved_by_another_editor_reads_the_same(tmp_path, encoding, newline):
    path = tmp_path / "plan.toml"
    write_plan(FULL, path)
    path.write_bytes(path.read_text("utf-8").replace("\n", newline).encode(encoding))
    assert read_plan(path) == FULL


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"share_dataset = true", "Did you mean `share_datasets`"),
        (b"zzz = 1", "unknown key 'zzz'.*The keys are"),
        (b"survey = true", "unknown key"),
        (b"format = 2\nnew_fix = true", "format 2.*Upgrade"),
        (b'share_datasets = "yes"', "must be true or false"),
        (b"batch = true", "whole number"),
        (b"batch = 0", "whole number"),
        (b"offload_above = 12", "quoted size"),
        (b'recompute = ["Net.a[3:3]"]', "list of blocks"),
        (b'[[drop_graph]]\nfile = "a.py"\nline = 3', "`source`"),
        (b'[[drop_graph]]\nfile = "a.py"\nlines = 3', "Did you mean `line`"),
        (b'[[drop_graph]]\nfile = "a.py"\nbatch = 3', "Move it above"),
        (b"batch = ", "not valid TOML"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        (b"\x80\x02}q\x00", "not UTF-8"),
        (b"#" * (2 << 20), "too large"),
        (b"", "is empty"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_plans_are_explained(tmp_path, content, message):
    (tmp_path / "plan.toml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_plan(tmp_path / "plan.toml")


def test_a_missing_file_or_a_folder_is_explained(tmp_path):
    for path in (tmp_path, tmp_path / "none.toml"):
        with pytest.raises(UserError, match="Cannot read the plan"):
            read_plan(path)


def test_sites_must_match_the_script(tmp_path):
    plan, script = Plan(drop_graph=[SITE]), tmp_path / "train.py"
    with pytest.raises(UserError, match="cannot be read"):
        check_sites(plan, tmp_path)
    script.write_bytes(b"# coding: latin-1\r\n    pred = model(x)\r\n# \xe9")
    check_sites(plan, tmp_path)
    script.write_text("import os\nimport sys\npred = model(x)\n")
    with pytest.raises(UserError, match=r"is now 'import sys'.*now at line 3"):
        check_sites(plan, tmp_path)
    script.write_text("pass\n")
    with pytest.raises(UserError, match="past the end"):
        check_sites(plan, tmp_path)


def test_sites_inside_the_project_are_relative(tmp_path):
    assert Site.at(str(tmp_path / "a/b.py"), 3, " x ", tmp_path) == Site("a/b.py", 3, "x")
    assert Site.at("/opt/b.py", 3, "x", tmp_path).file == "/opt/b.py"


@pytest.mark.parametrize(
    ("base", "added"),
    [
        ({}, {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}),
        ({"PYTORCH_ALLOC_CONF": "a:1, "}, {"PYTORCH_ALLOC_CONF": "a:1,expandable_segments:True"}),
        ({"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"}, {}),
        ({"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}, {}),
    ],
)
def test_the_users_allocator_settings_are_kept(base, added):
    assert FULL.environment(base) == added
    assert Plan().environment(base) == {}


def test_placeholders_are_filled_and_only_they_change_results():
    assert FULL.command(["run", "--batch={batch}", "{other}"]) == ["run", "--batch=4", "{other}"]
    with pytest.raises(UserError, match="gives no `accumulate`"):
        FULL.command(["{accumulate}"])
    assert [summary for summary, same in FULL.remedies() if not same] == ["Use a batch of 4"]
