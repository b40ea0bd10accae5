"""Agreement with logs whose labels say what the advice must and must not hold."""

import json
import re

from accuracy import agrees, explain, share, verdict_of


def measure_advice(cases_file):
    """`expect` is prose, so only `kind`, `cause`, `figures`, `says` and `never_says` are scored."""
    kinds, whole = [], []
    for case in map(json.loads, cases_file.read_text(encoding="utf-8").splitlines()):
        report = explain(case)
        kind, cause = verdict_of(report)
        screen = " ".join(str(report).split())
        kinds.append(agrees(case, "kind", kind, case["kind"]))
        checks = [kinds[-1], cause in case["cause"].split("|") or agrees(case, "cause", cause, case["cause"])]
        for name, size in (case.get("figures") or {}).items():
            checks.append(agrees(case, name, getattr(report.failure, name, None), size))
        for field in case.keys() & {"says", "never_says"}:
            checks.append(agrees(case, f"/{case[field]}/", bool(re.search(case[field], screen)), field == "says"))
        whole.append(all(checks))
    yield "advice: kinds right", share(kinds), "all", all(kinds)
    yield "advice: cause, figures and wording right", share(whole), "at least 90%", sum(whole) >= 0.9 * len(whole)
