"""The margin for what NCCL holds beyond the virtual GPU's charge."""

from pathlib import Path

from support import check

SCRIPT = Path(__file__).parent / "targets" / "two_groups.py"


def test_each_connected_communicator_adds_to_the_margin_of_an_h100(tmp_path):
    result = check(SCRIPT, tmp_path / "store", cwd=tmp_path, gpu="h100:2")
    assert result.status == 0, result
    for gpu in result.report["gpus"]:
        assert gpu["margin_bytes"] == int(gpu["capacity_bytes"] * 0.03) + 2 * (2 << 30)
