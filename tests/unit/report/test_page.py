"""report.html, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from oomless.diagnose.model import Gpu, GpuSample
from oomless.report.charts import gpu_chart
from oomless.report.html import to_html

MARKUP = '"><img src=x onerror=alert(1)></style><script>document.title=1</script>{{7*7}}'
# The page allows no script but its own, so a page around it does the measuring.
FRAME = """<!DOCTYPE html><meta charset="utf-8"><pre id="out"></pre><script>
function measure(frame) {
  const page = frame.contentDocument, style = element => frame.contentWindow.getComputedStyle(element);
  const text = page.body.innerText, named = name => page.querySelector(`.frame[data-name^="${name}"]`);
  const share = name => named(name).getBoundingClientRect().width / named("all").getBoundingClientRect().width;
  const search = page.querySelector("input"), whole = share("net.body.1");
  named("net.body.1").firstElementChild.click();
  search.value = "ACTIVATIONS";
  search.dispatchEvent(new Event("input"));
  out.textContent = JSON.stringify({
    flame: [whole, share("net.body.1"), page.querySelector("#flame-status").textContent],
    width: page.documentElement.scrollWidth,
    text,
    active: page.querySelectorAll("script, img, link, iframe, [src], [href], [onerror]").length,
    areas: [...page.querySelectorAll("polygon")].map(area => area.getBoundingClientRect().width),
    ink: style(page.querySelector("h1")).color,
    paper: style(page.querySelector("header")).backgroundColor,
  });
}
</script><iframe width="%d" height="9000" onload="measure(this)" srcdoc="%s"></iframe>"""


def measured(report, folder, width, dark):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs Chromium on PATH")
    page = folder / "frame.html"
    page.write_text(FRAME % (width, html.escape(to_html(report))), encoding="utf-8")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync", "host-resolver-rules=MAP * ~NOTFOUND", "dump-dom"]
    flags += [f"user-data-dir={folder / 'profile'}", f"blink-settings=preferredColorScheme={0 if dark else 1}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    done = subprocess.run([browser, *(f"--{flag}" for flag in flags), page.as_uri()], capture_output=True, check=True)
    return json.loads(html.unescape(re.search('<pre id="out">(.*?)</pre>', done.stdout.decode(), re.DOTALL)[1]))


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 765


def test_the_whole_report_is_drawn_in_light(report, tmp_path):
    page = measured(report, tmp_path, 1200, dark=False)
    wanted = [report.headline, "capacity 16.0 GiB", "optimizer state", "train.py:41", "same results", "worker 1"]
    for words in (*wanted, "all_reduce", "pred, backbone", *report.method, *report.not_reached):
        assert words in page["text"]
    assert len(page["areas"]) == 9
    assert page["flame"] == [pytest.approx(0.3, abs=0.01), pytest.approx(1), "9.0 GiB match, 90.0% of all"]
    assert min(page["areas"]) > 700
    assert brightness(page["paper"]) - brightness(page["ink"]) > 0.7


def test_markup_stays_text_on_a_dark_phone(report, with_text, tmp_path):
    page = measured(with_text(report, MARKUP + "\x1b[2J\udcff" + "x" * 90), tmp_path, 360, dark=True)
    assert page["active"] == 1  # the flame graph's script
    assert page["text"].count(MARKUP + r"\x1b[2J\xff") > 20
    assert page["width"] <= 360
    assert brightness(page["ink"]) - brightness(page["paper"]) > 0.7


def test_the_page_names_no_other_file(report):
    assert not re.search(r"https?:|url\(|@import|src=|href=", to_html(report))


def test_a_long_pause_does_not_crowd_out_the_steps():
    timeline = [GpuSample(0, "setup", {}), GpuSample(600, "setup", {})]
    timeline += [GpuSample(601 + n, "train", {"activations": n}) for n in range(17)]
    chart = gpu_chart(Gpu(0, 100, timeline=timeline))
    assert (chart.shortened, [(band.label, band.width) for band in chart.bands]) == (
        True,
        [("setup", 15), ("train", 85)],
    )


def test_memory_is_drawn_over_the_jobs_steps_where_they_are_known():
    steps = [0, 1, 2, 3, 500, 501, 9999]
    timeline = [GpuSample(n / 10, "train", {"activations": 1}, step) for n, step in enumerate(steps)]
    labels = [label for _, label in sorted(gpu_chart(Gpu(0, 100, timeline=timeline)).x_ticks)]
    assert labels == ["step 0", "step 2", "step 500", "step 9,999"]


def test_a_long_timeline_keeps_its_one_peak():
    timeline = [GpuSample(n, "train", {"activations": 100 if n == 12345 else 1}) for n in range(50000)]
    chart = gpu_chart(Gpu(0, 100, timeline=timeline))
    heights = [100 - float(point.split(",")[1]) for point in chart.areas[0].points.split()]
    assert len(heights) < 1300
    assert max(heights) == pytest.approx(chart.limit, abs=0.01)
