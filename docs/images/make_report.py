"""Remakes report.png from the example shop with a scripted model: `python docs/images/make_report.py [FOLDER]`.

With a folder, the runs and report.html are kept there.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tests"))

from support.browser import chromium  # noqa: E402
from support.report_sample import write_history  # noqa: E402

OLD = ["account-02", "account-06", "delivery-03", "delivery-08", "faults-04", "refunds-03", "account-05"]
NEW = ["refunds-01", "refunds-04", "refunds-05", "refunds-06", "delivery-11", "delivery-03", "account-07", "account-02"]
ERRINGS = [OLD, OLD[:6], OLD[:4], OLD[:5], OLD[:3], OLD[:1], OLD[:2], NEW]


def towtank(*words):
    environment = {**os.environ, "OPENAI_API_KEY": "none", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([sys.executable, "-m", "towtank", *words], env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        sys.exit(done.stderr)


def main(folder):
    with contextlib.chdir(folder):
        write_history(towtank, 12, ERRINGS)
        towtank("report", "--html", "report.html")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1200, "height": 800}, device_scale_factor=1.5, locale="en-GB")
        page.goto(Path(folder, "report.html").resolve().as_uri())
        trend = page.locator(".trend").bounding_box()
        page.set_viewport_size({"width": 1200, "height": round(trend["y"] + trend["height"]) + 13})
        page.screenshot(path=HERE / "report.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
