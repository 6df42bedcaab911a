"""`run --failed`."""


def test_each_case_goes_by_its_own_last_run(cli, suite, tmp_path):
    path = suite("ok1", "bad1", "bad2", "crash")
    assert "none_ran_before" in cli("run", path, "--failed").codes
    cli("run", path)
    (tmp_path / path).write_text((tmp_path / path).read_text().replace("input: bad1", "input: ok"))
    assert cli("run", path, "-k", "bad1").statuses == {"bad1": "pass"}
    assert list(cli("run", path, "--failed").statuses) == ["bad2", "crash"]
    assert list(cli("run", path, "--failed", "-k", "crash").statuses) == ["crash"]
    assert "none_failed" in cli("run", path, "--failed", "-k", "ok1").codes


def test_new_case_is_left_out_and_a_resumed_run_keeps_its_cases(cli, suite, tmp_path):
    cli("run", suite("ok1", "bad"))
    path = suite("ok1", "bad", "new")
    (tmp_path / path).write_text((tmp_path / path).read_text().replace("input: bad", "input: ok"))
    assert cli("run", path, "--failed").statuses == {"bad": "pass"}
    assert cli("run", path, "--failed", "--resume").statuses == {"bad": "pass"}
