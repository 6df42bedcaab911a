"""Runs the towtank command in this process."""

import json
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner


@dataclass
class Outcome:
    exit_code: int
    output: str
    """Both streams, as a terminal would show them."""
    stdout: str
    stderr: str
    json_file: Path | None

    @property
    def json(self):
        assert self.json_file and self.json_file.exists(), f"no --json file was written:\n{self.output}"
        return json.loads(self.json_file.read_text(encoding="utf-8"))

    @property
    def statuses(self):
        return {case["id"]: case["status"] for case in self.json["cases"]}


def run_cli(*args, json_file=None, input=None):
    """`run` is given `--json json_file` unless the arguments name a file. A traceback is raised, not hidden."""
    from towtank.cli import main

    args = [str(arg) for arg in args]
    if "--json" in args[:-1]:
        json_file = Path(args[args.index("--json") + 1]).absolute()
    elif json_file and args[:1] == ["run"]:
        args[1:1] = ["--json", str(json_file)]
    result = CliRunner().invoke(
        main, args, input=input, env={"COLUMNS": "200"}, prog_name="towtank", catch_exceptions=False
    )
    return Outcome(result.exit_code, result.output, result.stdout, result.stderr, json_file)
