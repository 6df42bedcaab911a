import json
import unicodedata
from pathlib import Path

import pytest

from towtank.protocols.codec import ModelReply
from towtank.protocols.http import json_response
from towtank.store.recordings import file_name


def files_holding(text):
    files = (path for path in Path().rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return [str(path) for path in files if text.encode() in path.read_bytes()]


def test_ids_get_distinct_safe_names_where_case_and_unicode_fold():
    ids = ["a", "A", "a/b", "a b", "a-b", "../a", "con", "", "é", "e\u0301", "订单" * 200, "a[m=1]", "x.tank", "\ud800"]
    names = [file_name(case_id) for case_id in ids]
    assert len({unicodedata.normalize("NFC", name).casefold() for name in names}) == len(ids)
    assert not [n for n in names if set(n) & set("/\\:[ ") or len(n.encode()) > 255 or n.endswith(".tank.json")]
    assert (file_name("查物流"), file_name("con") != "con.json") == ("查物流.json", True)


def test_file_is_versioned_readable_and_holds_each_message_once(shop):
    shop.run("record", said="甲 乙")
    text = shop.file.read_text(encoding="utf-8")
    assert (json.loads(text)["version"], text.count("客服"), text.count('"parameters"')) == (1, 1, 1)


def test_parallel_calls_are_written_in_one_order(shop, monkeypatch):
    monkeypatch.setenv("DIRECTION", "-1")
    shop.run("record", said="1 2 3")
    assert [call["request"]["args"]["order"] for call in shop.calls() if call["kind"] == "tool"] == ["1", "2", "3"]


def test_each_variant_has_its_own_file(shop):
    variants = [{"temperature": 0}, {"temperature": 0.7}]
    shop.run("record", variants=variants)
    assert shop.run("replay", "--prune", variants=variants).json["summary"]["pass"] == 2
    assert len(list(shop.folder.iterdir())) == 2


def test_repeats_are_all_kept_and_go_round_when_more_are_asked_for(shop):
    words = iter(["one", "two"])
    shop.answer = lambda _: ModelReply(next(words), finish="stop")
    shop.run("record", "--repeat", 2, "--concurrency", 1)
    shop.run("replay", "--prune")
    trials = shop.run("replay", "--repeat", 3).json["cases"][0]["trials"]
    assert [trial["steps"][-1]["output"] for trial in trials] == ["one", "two", "one"]
    assert [bool(trial.get("warnings")) for trial in trials] == [False, False, True]


def test_refused_key_does_not_replace_a_good_recording(shop):
    shop.run("record")
    before = shop.file.read_bytes()
    shop.answer = lambda _: json_response({"error": {"message": "bad key"}}, 401)
    assert "was not recorded" in shop.run("record").output
    assert shop.file.read_bytes() == before


def test_refused_key_is_named_although_the_agent_hides_it(shop):
    shop.add("""
        def polite(text):
            try:
                return loop(text)
            except Exception:
                return "busy"
    """)
    assert "model_refused_key" not in shop.run("live", agent="polite").codes
    shop.answer = lambda _: json_response({"error": {"message": "bad key"}}, 401)
    assert "model_refused_key" in shop.run("live", agent="polite", expect={"contains": "已发货"}).codes


def test_miss_points_to_the_variable_only_if_the_models_name_differs(shop):
    shop.run("record")
    assert "recorded_with_other_model" not in shop.run("replay", said="1002").codes
    shop.file.write_bytes(shop.file.read_bytes().replace(b'"model": "m"', b'"model": "other"'))
    assert "recorded_with_other_model" in shop.run("replay").codes


def test_only_missing_adds_calls_and_prune_removes_the_unused(shop, ledger):
    shop.run("record", cases=[{"id": "a", "input": "1"}])
    shop.run("record", "--only-missing", cases=[{"id": "a", "turns": ["1", "2"]}])
    assert (len(shop.requests), ledger(), len(shop.calls())) == (4, ["1", "2"], 6)
    assert shop.run("replay", "--prune", said="2", expect={"equals": "no"}).exit_code == 1
    assert len(shop.calls()) == 6
    shop.run("replay", "--prune", said="2")
    assert len(shop.calls()) == 3
    assert shop.run("replay", said="2").exit_code == 0
    assert files_holding(shop.key) == []


def test_file_of_a_removed_case_goes_only_after_a_whole_passing_run(shop):
    a, b, c, renamed = ({"id": name, "input": "1"} for name in "abcd")
    shop.run("record", cases=[a, b, c])
    (shop.folder / "notes.json").write_text("{}")
    shop.run("replay", "--prune", "-k", "a", cases=[a, b])
    shop.run("replay", "--prune", cases=[a, b, renamed])
    assert (shop.folder / "c.json").exists()
    assert "c.json, whose case is gone" in shop.run("replay", "--prune", cases=[a, b]).output
    assert sorted(path.name for path in shop.folder.iterdir()) == ["a.json", "b.json", "notes.json"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (('"version": 1', '"version": 2'), "version_newer"),
        (('"version": 1', "<<<<<<< HEAD"), "stored_not_json"),
        (('"1-2"', '"1-9"'), "recorded_range_invalid"),
    ],
)
def test_unreadable_recording_is_bad_input_and_can_be_recorded_again(shop, change, code):
    shop.run("record")
    shop.file.write_text(shop.file.read_text(encoding="utf-8").replace(*change), encoding="utf-8")
    outcome = shop.run("replay")
    assert (outcome.exit_code, code in outcome.codes) == (2, True), outcome.output
    assert outcome.refusal.source.file.endswith("a.json")
    assert shop.run("record").exit_code == shop.run("replay").exit_code == 0


@pytest.mark.parametrize(
    ("flags", "settings", "message"),
    [
        (["replay", "--only-missing"], {}, "needs --mode record"),
        (["live", "--prune"], {}, "--prune needs"),
        (["replay"], {"masks": "("}, "not a valid regular expression"),
    ],
)
def test_settings_that_cannot_work_are_refused(shop, flags, settings, message):
    outcome = shop.run(*flags, recording=settings)
    assert (outcome.exit_code, message in outcome.output) == (2, True)


@pytest.mark.parametrize("mode", ["live", "record"])
def test_key_echoed_in_an_error_reaches_no_file(shop, mode):
    shop.add("client = client.with_options(api_key='inline-' + '4f9a77c2')")
    refusal = json_response({"error": {"message": "Incorrect key inline-4f9a77c2, session c00k1e-value"}}, 401)
    refusal.headers["set-cookie"] = "sid=c00k1e-value; Path=/"
    shop.answer = lambda _: refusal
    assert "Incorrect key REDACTED" in shop.run(mode).output
    assert files_holding("inline-4f9a77c2") == files_holding("c00k1e-value") == []
    assert shop.file.exists() == (mode == "record")


def test_key_cut_across_stream_events_is_redacted(shop, monkeypatch):
    monkeypatch.setenv("STREAM", "1")
    shop.answer = lambda _: ModelReply(shop.key, finish="stop")
    shop.run("record")
    assert shop.run("replay", expect={"equals": "REDACTED"}).exit_code == 0
    assert files_holding(shop.key[4:10]) == []


def test_request_that_held_a_secret_replays_with_another(shop, monkeypatch):
    for mode, password in (("record", "first-pass-1"), ("replay", "other-pass-2")):
        monkeypatch.setenv("PROMPT", f'Log in with {{"password": "{password}"}}, that is {password} exactly')
        assert shop.run(mode).exit_code == 0
    assert "first-pass-1" not in shop.file.read_text(encoding="utf-8")
