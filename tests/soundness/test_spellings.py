"""A jump leaves the job in the state that running would have, however its loop is spelled."""

import subprocess
import sys
from pathlib import Path

from support import check

SCRIPT = Path(__file__).parent / "targets" / "spellings.py"


def results(output):
    return [line for line in output.splitlines() if line.startswith("RESULT")]


def test_each_loop_takes_the_branches_and_sizes_of_its_full_run_and_ends_alike(tmp_path):
    in_full = subprocess.run([sys.executable, SCRIPT, "dry"], capture_output=True, text=True, check=True).stdout
    rehearsed = check(SCRIPT, "gpu", cwd=tmp_path, options=["--seconds", 120])
    assert len(results(in_full)) > 25
    assert results(rehearsed.output) == results(in_full)
    assert rehearsed.status == 0, rehearsed
    assert rehearsed.report["coverage"]["steps_run"] * 100 < rehearsed.report["coverage"]["steps_total"]


def test_each_case_of_a_match_statement_is_taken(tmp_path):
    (tmp_path / "job.py").write_text(
        "import torch\nmodel = torch.nn.Linear(8, 8).cuda()\nfor step in range(900_000):\n"
        "    match step // 100_000:\n"
        "        case 5:\n            print('fifth')\n"
        "        case _ if step == 777_777:\n            print('late')\n"
        "    model(torch.ones(8, device='cuda')).sum().backward()\n"
    )
    result = check("job.py", cwd=tmp_path)
    assert (result.status, set(result.output.split())) == (0, {"fifth", "late"}), result
