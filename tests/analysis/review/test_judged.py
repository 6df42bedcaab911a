import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from towtank.analysis.review import review_items
from towtank.store.run import load_run

SCORES = {"high": 1, "near": 0.75, "low": 0.1, "broken": "no idea"}


@pytest.fixture
def run(cli, write):
    """Runs one case for each reply in SCORES, under a judge that gives those scores."""
    scores = dict(SCORES)

    class Judge(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = next(word for word in scores if f"is {word}" in json.dumps(request["messages"]))
            message = {"role": "assistant", "content": json.dumps({"reason": "Just so.", "score": scores[reply]})}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode())

        def log_message(self, *_):
            pass

    def run_suite(*checks, **changed):
        scores.update(changed)
        suite = {
            "judge": {"model": "m", "base_url": f"http://127.0.0.1:{server.server_port}/v1", "retries": 0},
            "expect": checks or [{"judge": "Tone: polite"}],
            "cases": [{"id": word, "trace": [{"role": "assistant", "content": f"It is {word}"}]} for word in scores],
        }
        return cli("run", write("shop.tank.yaml", json.dumps(suite)))

    with ThreadingHTTPServer(("127.0.0.1", 0), Judge) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield run_suite
        server.shutdown()


def unreviewed_low_scores():
    return sum(item.judge is False and item.label is None for item in review_items(load_run()))


def test_only_doubtful_and_low_verdicts_are_shown_and_a_label_clears_the_count(run, cli):
    run()
    assert unreviewed_low_scores() == 1
    shown = cli("review", input="y\ny\n").output
    assert all(text in shown for text in ("[1/2] near  doubtful", "[2/2] low  low score", "Just so."))
    assert run().statuses["low"] == "fail"
    assert unreviewed_low_scores() == 0


def test_label_survives_a_new_check_above_it_but_not_a_new_rubric(run, cli):
    run()
    cli("review", input="y\ny\n")
    run({"judge": "Tone: brief"}, {"judge": "Tone: polite"})
    assert unreviewed_low_scores() == 1
    assert "Tone: polite" not in cli("review", input="s\ns\n").output


@pytest.mark.parametrize("file", ["out.csv", "out.tsv", "out.jsonl", "out.json"])
def test_export_calibrates_the_judge_of_the_run(file, run, cli):
    def confusion():
        cli("review", "--export", file)
        figures = cli("calibrate", file, "--json", "figures.json").json
        assert figures["skipped"] == 1
        return figures["confusion"]

    run()
    cli("review", "--all", input="y\nn\nn\ny\n")
    assert confusion() == {"tp": 1, "fp": 1, "fn": 0, "tn": 1}
    run(near=0.2)
    assert confusion() == {"tp": 1, "fp": 0, "fn": 0, "tn": 2}


@pytest.mark.parametrize("file", ["out.csv", "out.xlsx", "out.jsonl"])
def test_wrong_passes_are_unknown_until_a_confident_pass_is_labelled(file, run, cli):
    def calibrated():
        cli("review", "--export", file)
        outcome = cli("calibrate", file, "--json", "figures.json")
        return outcome.json["lacks_confident_passes"], "that people failed" in outcome.output

    run()
    cli("review", input="y\nn\n")
    assert calibrated() == (True, False)
    cli("review", "--all", input="n\nn\n")
    assert calibrated() == (False, True)


def test_negation_does_not_flip_what_the_judge_said(run, cli):
    assert run({"not": {"judge": "Rude"}}).statuses["low"] == "pass"
    assert "low  low score" in cli("review", input="s\ns\n").output


def test_checks_skipped_after_a_failure_are_not_offered(run, cli):
    run({"contains": "absent"}, {"judge": "Polite"}, {"manual": "Polite?"})
    assert "no manual or judged verdict" in cli("review", "--all").output
