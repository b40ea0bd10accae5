"""Scores `oomless check` on generated jobs whose verdicts are known: `python benchmarks/soundness.py 0:200`."""

import argparse
import shlex
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1] / folder) for folder in ("tests", "tests/soundness")]

from generated_jobs import GPU, generate  # noqa: E402
from support import check  # noqa: E402


def seeds(text):
    """`3`, `0:200`, or a comma list of those."""
    spans = [[int(bound) for bound in span.split(":")] for span in text.split(",")]
    return [seed for span in spans for seed in (range(*span) if span[1:] else span)]


def rehearse(job, options):
    """The job, its verdict, the codes of the gaps that block "ok", and the seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder) / "train.py"
        script.write_text(job.source)
        start = time.monotonic()
        result = check(script, cwd=folder, gpu=GPU, options=options)
        report = result.report if (result.folder / "report.json").exists() else {"verdict": "no report"}
    kind = (report.get("failure") or {}).get("kind", "gpu_oom")
    verdict = f"fails ({kind})" if report["verdict"] == "fails" and kind != "gpu_oom" else report["verdict"]
    gaps = sorted({gap["code"] for gap in report.get("gaps", []) if gap["blocks_ok"]})
    return job, verdict, gaps, time.monotonic() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=seeds, help="such as 7, 0:200 or 3,10:20")
    parser.add_argument("--form", choices=("short", "long"), default="long")
    parser.add_argument("--jobs", type=int, default=1, help="rehearsals at a time")
    parser.add_argument("--add", type=shlex.split, default=[], help="options for check, such as --add=--full")
    parser.add_argument("--write", type=Path, metavar="FILE", help="write one seed's script, and rehearse nothing")
    args = parser.parse_args()
    jobs = [generate(seed, long=args.form == "long") for seed in args.seeds]
    if args.write:
        if len(jobs) != 1:
            parser.error("--write takes one seed")
        args.write.write_text(jobs[0].source)
        print(f"On --gpu {GPU}: {jobs[0].truth}. Parts: {' '.join(jobs[0].parts)}. At fault: {jobs[0].fault}.")
        return 0

    outcomes = []
    with ThreadPoolExecutor(args.jobs) as pool:
        for done in as_completed([pool.submit(rehearse, job, args.add) for job in jobs]):
            job, verdict, gaps, seconds = done.result()
            outcomes.append((job.truth, verdict))
            score = "right" if verdict == job.truth else "unsure" if verdict == "unsure" else f"WRONG {verdict}"
            parts = " ".join(f"*{part}" if part == job.fault else part for part in job.parts)
            print(
                f"{job.seed:4} {seconds:4.0f} s  {job.truth:6}{score:12} {parts}", *(f"[{g}]" for g in gaps), flush=True
            )
    healthy = sum(truth == "ok" for truth, _ in outcomes)
    wrong_ok = outcomes.count(("fails", "ok"))
    wrong_fails = sum(verdict not in (truth, "ok", "unsure") for truth, verdict in outcomes)
    print(
        f"{len(outcomes)} jobs: {wrong_ok} wrong ok, {wrong_fails} wrong fails; unsure: "
        f"{outcomes.count(('ok', 'unsure'))} of {healthy} healthy "
        f"and {outcomes.count(('fails', 'unsure'))} of {len(outcomes) - healthy} failing"
    )
    return int(bool(wrong_ok or wrong_fails))


if __name__ == "__main__":
    sys.exit(main())
