"""A stock Firefox, headless and kept off the network, driven through WebDriver BiDi.

Playwright needs its own build, or commands that the extended support release lacks.
"""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from websockets.sync.client import connect

PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "browser.region.update.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "extensions.update.enabled": False,
    "intl.accept_languages": "en-US",
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
}
PATIENCE = 60
ENTER, LEFT = "\ue007", "\ue012"
_FIND = "[...document.querySelectorAll({})].find((node) => node.textContent.includes({}))"


class Tab:
    """The browser's one tab. `complaints` has the errors of its scripts and what they logged."""

    def __init__(self, socket):
        self._socket, self._ids, self.complaints = socket, itertools.count(1), []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._context = self._send("browsingContext.getTree")["contexts"][0]["context"]
        self._command("browsingContext.setViewport", viewport={"width": 1280, "height": 720})

    def open(self, file, fragment=""):
        for address in ("about:blank", Path(file).resolve().as_uri() + fragment):
            self._command("browsingContext.navigate", url=address, wait="complete")

    def reload(self):
        self._command("browsingContext.reload", wait="complete")

    def evaluate(self, expression):
        """Its value, which must be JSON."""
        source = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        done = self._send("script.evaluate", expression=source, target={"context": self._context}, awaitPromise=True)
        assert done["type"] == "success", done
        return json.loads(done["result"]["value"])

    def text(self, selector, holding=""):
        """That of the first such element, once there is one."""
        found = _FIND.format(json.dumps(selector), json.dumps(holding))
        return _awaited(lambda: self.evaluate(f"{found}?.textContent"), f"{selector} with {holding!r}")

    def click(self, selector, holding=""):
        """With the mouse, so it fails on what is covered."""
        self.text(selector, holding)
        found = _FIND.format(json.dumps(selector), json.dumps(holding))
        box = self.evaluate(f"({found}.scrollIntoView({{block: 'nearest'}}), {found}.getBoundingClientRect())")
        middle = {"x": round(box["x"] + box["width"] / 2), "y": round(box["y"] + box["height"] / 2)}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform("pointer", [{"type": "pointerMove", **middle}, *presses])

    def type(self, keys):
        self._perform("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    def _perform(self, device, actions):
        self._command("input.performActions", actions=[{"type": device, "id": device, "actions": actions}])

    def _command(self, method, **params):
        return self._send(method, context=self._context, **params)

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(PATIENCE)))["type"] == "event":
            self.complaints.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


def _awaited(get, what):
    deadline = time.monotonic() + PATIENCE
    while (value := get()) is None:
        assert time.monotonic() < deadline, f"Firefox never showed {what}"
        time.sleep(0.05)
    return value


@contextmanager
def firefox():
    """The browser that `FIREFOX` names, or the one on the path."""
    names = filter(None, [os.environ.get("FIREFOX"), "firefox-esr", "firefox"])
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        raise RuntimeError("Firefox is not installed. Run .ci/install-programs, or set FIREFOX to its path.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        settings = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
        Path(profile, "user.js").write_text("".join(settings))
        command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*command, "about:blank"], env={**os.environ, "HOME": profile}, **quiet) as process:
            try:
                file = Path(profile, "WebDriverBiDiServer.json")
                server = json.loads(_awaited(lambda: (file.exists() and file.read_text()) or None, "its port"))
                with connect(f"ws://127.0.0.1:{server['ws_port']}/session", proxy=None, max_size=None) as socket:
                    yield Tab(socket)
            finally:
                process.terminate()
