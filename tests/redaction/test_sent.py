"""A request as it was sent holds more than its messages: parameters of any name, and attached files."""

import base64
import gzip
import json
import re
import zipfile
from pathlib import Path

import pytest

IN_BODY, IN_FILE, IN_VARIABLE = "Zq01vT4mXw81", "Zq02vT4mXw81", "Zq03vT4mXw81"
SECRET = re.compile(rb"Zq0\dvT4mXw81")
AGENT = f"""
import base64, json, os, pathlib, urllib.request

def agent(text, attachments):
    data = base64.b64encode(pathlib.Path(attachments[0]).read_bytes()).decode()
    api = os.environ["API"]
    if api == "chat/completions":
        file = {{"type": "file", "file": {{"filename": "a.txt", "file_data": "data:text/plain;base64," + data}}}}
    else:
        file = {{"type": "document", "source": {{"type": "base64", "media_type": "text/plain", "data": data}}}}
    body = {{"model": "m", "max_tokens": 9, "metadata": {{"access_token": "{IN_BODY}"}}}}
    body["messages"] = [{{"role": "user", "content": [{{"type": "text", "text": text}}, file]}}]
    request = urllib.request.Request("http://127.0.0.1:9/v1/" + api, json.dumps(body).encode())
    request.add_header("content-type", "application/json")
    with urllib.request.urlopen(request) as reply:
        return reply.read().decode()
"""
SUITE = """
agent: reader:agent
cases: [{id: a, turns: [{say: Read it, attach: [settings.txt]}], script: [Done], expect: {contains: Read}}]
"""


def readings(data):
    """The bytes, and all that is packed or encoded in them."""
    yield data
    if data.startswith(b"\x1f\x8b"):
        yield from readings(gzip.decompress(data))
    for run in re.findall(rb"[A-Za-z0-9+/]{40,}={0,2}", data):
        if len(run) % 4 == 0:
            yield from readings(base64.b64decode(run))


@pytest.mark.parametrize("api", ["chat/completions", "messages"])
def test_no_file_holds_a_secret_of_the_body_or_of_an_attached_text(cli, write, monkeypatch, api):
    monkeypatch.setenv("API", api)
    monkeypatch.setenv("CRM_SECRET", IN_VARIABLE)
    write("reader.py", AGENT)
    write("s.tank.yaml", SUITE)
    write("settings.txt", f"region = east\npassword = {IN_FILE}\nlog in with {IN_VARIABLE}\n")
    files = [f"--{kind}=out/o.{kind}" for kind in ("junit", "html", "markdown", "xlsx")]
    Path("out").mkdir()
    ran = cli("run", "--json", "out/o.json", *files)
    cli("report", "--otlp", "out/spans.json")
    [sent] = [step["sent"] for step in ran.json["cases"][0]["trials"][0]["steps"] if step["kind"] == "model"]
    assert any(b"region = east" in each for each in readings(json.dumps(sent).encode()))
    written = {str(path): path.read_bytes() for top in ("out", ".towtank") for path in Path(top).rglob("*.*")}
    with zipfile.ZipFile("out/o.xlsx") as workbook:
        written |= {name: workbook.read(name) for name in workbook.namelist()}
    leaks = {(name, leak) for name, data in written.items() for each in readings(data) for leak in SECRET.findall(each)}
    assert leaks == set()
