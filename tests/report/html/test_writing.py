import base64
import re
import weakref
import zlib
from pathlib import Path

import pytest

from support import ROOT
from support.made_runs import store, trial
from support.results import info, stored
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.trace import Trace
from towtank.core.verdict import Verdict
from towtank.report.html.page import write_html
from towtank.store.run import Run


def test_writing_lets_go_of_each_trace(monkeypatch):
    class Steps(list):
        """Unlike a trace, it can be referred to weakly."""

    run, seen, alive = store(trial(str(n), [{"kind": "user", "input": "hi"}]) for n in range(20)), [], []

    def trace_of(self, result, read=Run.trace_of):
        alive.append(sum(steps() is not None for steps in seen))
        seen.append(weakref.ref(steps := Steps(read(self, result).steps)))
        return Trace(steps)

    monkeypatch.setattr(Run, "trace_of", trace_of)
    write_html(run, "report.html")
    assert len(seen) == 20
    assert max(alive) <= 1


def test_unknown_language_or_damaged_trace_leaves_the_old_report(write):
    run = store([trial("a")])
    path = write("report.html", "old")
    with pytest.raises(InputError, match='"fr"'):
        write_html(run, path, language="fr")
    (run.folder / "trials.jsonl").write_text("{\n")
    with pytest.raises(InputError, match="cannot be read"):
        write_html(run, path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("flag", ["--accept-file", "--emit"])
def test_html_of_findings_never_overwrites_another_file_of_the_command(cli, write, flag):
    write("kept.yaml", "# known\n")
    result = cli("sweep", ROOT / "examples/planted/blind_retry.tank.yaml", flag, "kept.yaml", "--html", "kept.yaml")
    assert (result.exit_code, Path("kept.yaml").read_text()) == (2, "# known\n")
    assert "--html would overwrite" in result.output


def test_page_holds_reasons_and_none_of_their_templates():
    run = stored(trial(info(), checks=[Verdict("fail", msg("c", "no {what}", what="reply"))]), gate=0.5)
    write_html(run, "report.html")
    blocks = re.findall(r">(eJ[\w+/=]+)<", Path("report.html").read_text(encoding="utf-8"))
    held = b"".join(zlib.decompress(base64.b64decode(block)) for block in blocks)
    assert b"no reply" in held and b"needs 50%" in held
    assert b"template" not in held
