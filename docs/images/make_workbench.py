"""Remakes workbench.png and workbench.zh.png from the example shop: `python docs/images/make_workbench.py`."""

import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SHOP = HERE.parents[1] / "examples" / "shop"
sys.path.insert(0, str(HERE.parents[1] / "tests"))

from support.browser import chromium  # noqa: E402
from support.workbench import Bench  # noqa: E402

PICTURES = {"en": "workbench.png", "zh": "workbench.zh.png"}
# The model drops a digit of the order's number, so that one case fails.
MISTAKE = """
  - id: {id}
    turns: {turns}
    script:
      - {noted}
      - call: {{tool: query_logistics, args: {{order_id: "12345"}}}}
      - {answer}
    stubs:
      - {{tool: query_logistics, returns: {result}}}
    expect:
      - called: {{tool: query_logistics, args: {{order_id: "123456"}}}}
"""
WORDS = {
    "en": {
        "id": "tracks-the-right-order",
        "turns": "[My order number is 123456, 'Where is it now?']",
        "noted": "Noted.",
        "result": "no such order",
        "answer": "I could not find that order.",
    },
    "zh": {
        "id": "查对订单",
        "turns": "[我的订单号是123456, 物流到哪了？]",
        "noted": "好的，记下了。",
        "result": "查无此单",
        "answer": "没有查到这个订单。",
    },
}


def take_picture(browser, language, folder):
    folder.mkdir()
    shutil.copy(SHOP / "shop.py", folder)
    suite = (SHOP / f"{language}.tank.yaml").read_text("utf-8") + MISTAKE.format(**WORDS[language])
    (folder / "shop.tank.yaml").write_text(suite, "utf-8")
    bench = Bench(cwd=folder)
    try:
        bench.post("run/start")
        bench.until("run", lambda run: run["state"] == "done")
        page = browser.new_page(viewport={"width": 1280, "height": 800}, device_scale_factor=1.5, locale=language)
        page.goto(f"{bench.url}#run?file=shop.tank.yaml&case={WORDS[language]['id']}")
        page.wait_for_selector(".step[aria-current]")
        page.screenshot(path=HERE / PICTURES[language])
    finally:
        bench.close()


if __name__ == "__main__":
    with chromium() as browser:
        for language in PICTURES:
            with tempfile.TemporaryDirectory() as scratch:
                take_picture(browser, language, Path(scratch, "shop"))
