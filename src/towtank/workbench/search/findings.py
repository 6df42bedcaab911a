"""Stored searches, and what can be done with a finding: accept it, or save it as a case."""

import contextlib

import msgspec

from towtank.core.errors import InputError
from towtank.core.sentences import msg
from towtank.report.html.data import findings_data
from towtank.store.findings import read_finding
from towtank.store.records import Record
from towtank.store.run import EXPLORED, Run, load_run, read_findings, read_header, stored_runs
from towtank.workbench.api import Api
from towtank.workbench.bench import Workbench
from towtank.workbench.catalog import Catalog
from towtank.workbench.search.acceptance import Acceptance, acceptance_beside
from towtank.workbench.search.found_cases import found_cases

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
    savable, saved = found_cases(bench.project, run, record), {}
    for id, found in savable.items():
        if case_id := found.saved_as(id):
            saved[id] = {"file": found.file, "case": case_id}
    return findings_data(record, run) | {"savable": list(savable), "saved": saved}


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
    run = read_header(bench.project.run_folder(asked.search))
    found = found_cases(bench.project, run, _record(bench, run)).get(asked.finding)
    if found is None:
        raise _no_such_finding(asked)
    case_id = found.saved_as(asked.finding) or found.save(asked.finding)
    bench.project.include(found.file)
    await bench.part(Catalog).refresh()
    return {"file": found.file, "case": case_id}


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


def _no_such_finding(asked: OfFinding) -> InputError:
    return InputError(msg("no_such_finding", 'search {run} has no finding "{id}".', run=asked.search, id=asked.finding))
