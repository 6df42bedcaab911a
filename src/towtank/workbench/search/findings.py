"""Stored searches, and what can be done with a finding: accept it, or save it as a case."""

import contextlib
import json
from pathlib import Path
from typing import Any

import msgspec

from towtank.commands.emit import unused_name, way_to
from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.core.values import plain
from towtank.files.documents import read_document
from towtank.files.writing import atomic_write
from towtank.files.yaml import write_yaml
from towtank.report.html.data import findings_data
from towtank.store.records import Record
from towtank.store.run import EXPLORED, Run, load_run, read_finding, read_findings, read_header, stored_runs
from towtank.suite.editing import append_case
from towtank.workbench.api import Api
from towtank.workbench.bench import Workbench
from towtank.workbench.catalog import Catalog
from towtank.workbench.search.acceptance import Acceptance, acceptance_beside, beside
from towtank.workbench.search.job import CASE_OWNERS_FILE, CASES_FILE

api = Api()
_MOST_LISTED = 100


class OfSearch(msgspec.Struct):
    """A stored search, by its id."""

    search: str


class OfFinding(OfSearch):
    """One of its findings."""

    finding: str


class Decision(OfFinding):
    """To accept a finding, or to take that back."""

    accepted: bool = True


def acceptance_for(bench: Workbench, file: str, command: str) -> Acceptance:
    listed = next((suite for suite in bench.part(Catalog).suites if suite["file"] == file), {})
    acceptance: Acceptance = listed.get("acceptance", {}).get(command) or acceptance_beside(file, command)
    bench.project.path(acceptance.file)
    return acceptance


@api.get("search/list")
def searches(bench: Workbench) -> list[Record]:
    """The newest first, also those from the terminal."""
    found = []
    for folder in stored_runs(bench.project.root, EXPLORED)[:_MOST_LISTED]:
        with contextlib.suppress(InputError):
            header = read_header(bench.project.run_folder(folder.name))
            record = _record(bench, header)
            summary = {key: record[key] for key in ("command", "suite", "passed", "open", "tried", "started")}
            found.append(summary | {"id": folder.name})
    return found


@api.get("search/one")
def one_search(bench: Workbench, asked: OfSearch) -> Record:
    run = load_run(bench.project.run_folder(asked.search))
    record = _record(bench, run)
    cases, target = _cases_of(run), _suite_for_findings(record)
    kept = _written_cases(bench, target) if cases else []
    saved = {id: each["id"] for id, case in cases.items() for each in kept if _is_same(each, case)}
    return findings_data(record, run) | {"savable": list(cases), "saved": saved, "saves_to": target}


@api.post("search/accept")
def accept(bench: Workbench, decision: Decision) -> Record:
    record = _record(bench, read_header(bench.project.run_folder(decision.search)))
    finding = next((read_finding(each) for each in record["findings"] if each["id"] == decision.finding), None)
    if finding is None:
        raise _no_such_finding(decision)
    acceptance = acceptance_for(bench, record["suite"], record["command"])
    # All that the page showed as one, since a search parts an accepted double effect from the others.
    ids = [each.id for each in (finding, *finding.also)]
    if decision.accepted:
        acceptance.add(ids)
    else:
        acceptance.remove(ids)
    if not decision.accepted and (others := acceptance.accepted().keys() & finding.ids):
        reason = msg("accepted_elsewhere", 'it stays accepted as "{id}". Remove that from its list.', id=min(others))
        raise InputError(reason)
    return {"file": acceptance.file}


@api.post("search/save")
async def save_as_case(bench: Workbench, asked: OfFinding) -> Record:
    """In a suite of its own, as with `--emit`: the case is made up, and only that suite holds its writes back."""
    run = read_header(bench.project.run_folder(asked.search))
    case = _cases_of(run).get(asked.finding)
    if case is None or run.folder is None:
        raise _no_such_finding(asked)
    file = _suite_for_findings(_record(bench, run))
    kept = _written_cases(bench, file)
    same = next((each for each in kept if _is_same(each, case)), None)
    case = same or case | {"id": unused_name(case["id"], {each.get("id") for each in kept})}
    if not bench.project.path(file).exists():
        _start_suite(run.folder / CASES_FILE, bench.project.path(file), case)
    elif not same:
        append_case(bench.project.path(file), case)
    bench.project.include(file)
    await bench.part(Catalog).refresh()
    return {"file": file, "case": case["id"]}


def _record(bench: Workbench, run: Run) -> Record:
    """What is accepted is read anew, since it may have changed after the search."""
    record = read_findings(run)
    if record is None:
        raise InputError(msg("not_a_search", "{run} is not a finished search.", run=run.id))
    acceptance = acceptance_for(bench, record["suite"], record["command"])
    accepted = acceptance.accepted()
    for finding in record["findings"]:
        finding["accepted"] = any(id in accepted for id in read_finding(finding).ids)
    still_open = sum(not finding["accepted"] for finding in record["findings"])
    passed = record["tried"] > 0 and not (still_open or record["errors"] or record["interrupted"])
    facts = {"open": still_open, "passed": passed, "accept_file": acceptance.file}
    return record | facts | {"started": run.provenance.get("started")}


def _cases_of(run: Run) -> dict[str, Record]:
    """By the id of the finding. A search from the terminal has none, since `--emit` writes them there."""
    assert run.folder
    try:
        owners = json.loads((run.folder / CASE_OWNERS_FILE).read_bytes())["findings"]
        return dict(zip(owners, json.loads((run.folder / CASES_FILE).read_bytes())["cases"], strict=True))
    except (OSError, ValueError, LookupError):
        return {}


def _suite_for_findings(record: Record) -> str:
    return beside(record["suite"], f"{record['command']}.tank.yaml")


def _written_cases(bench: Workbench, file: str) -> list[Record]:
    with contextlib.suppress(InputError):
        suite = read_document(bench.project.path(file), file)
        if isinstance(suite, dict) and isinstance(suite.get("cases"), list):
            return [case for case in suite["cases"] if isinstance(case, dict) and "id" in case]
    return []


def _is_same(one: Record, other: Record) -> bool:
    return plain(one) | {"id": ""} == other | {"id": ""}


def _start_suite(emitted: Path, target: Path, case: Record) -> None:
    suite: dict[str, Any] = json.loads(emitted.read_bytes())
    folder = way_to(emitted.parent / suite.pop("folder", "."), target)
    del suite["description"], suite["cases"]
    suite = ({"folder": folder} if folder else {}) | suite | {"cases": [case]}
    note = msg("findings_suite_note", "Findings that were saved as cases. Each fails until the agent is mended.")
    with atomic_write(target) as stream:
        stream.write(f"# {note}\n{write_yaml(suite)}".encode())


def _no_such_finding(asked: OfFinding) -> InputError:
    return InputError(msg("no_such_finding", 'search {run} has no finding "{id}".', run=asked.search, id=asked.finding))
