"""A finding's record, and how it is read back."""

from towtank.core.finding import Finding
from towtank.core.sentences import as_sentence
from towtank.store.migration import migrate_finding
from towtank.store.records import Record, read_reason, reason_record


def finding_record(finding: Finding, is_accepted: bool) -> Record:
    return {
        "id": finding.id,
        "kind": finding.kind,
        "case": finding.case,
        **reason_record(finding.sentence),
        "how": list(map(str, finding.how)),
        "how_reasons": list(map(reason_record, finding.how)),
        "accepted": is_accepted,
        "harm": finding.harm,
        "place": finding.place,
        "setting": finding.setting,
        "remedy": reason_record(finding.remedy) if finding.remedy else None,
        "default": finding.is_default,
        "matters_if": reason_record(finding.matters_if) if finding.matters_if else None,
        "again": finding.again,
        "also": [finding_record(other, is_accepted) for other in finding.also],
    }


def read_finding(record: Record) -> Finding:
    """Takes one of the `findings` that `read_findings` gives."""
    record = migrate_finding(record)
    how = tuple(as_sentence(read_reason(line)) for line in record["how_reasons"])
    finding = Finding(record["kind"], record["case"], as_sentence(read_reason(record)), how, id=record["id"])
    finding.harm, finding.place, finding.setting = record["harm"], record["place"], record["setting"]
    if remedy := record.get("remedy"):
        finding.remedy = as_sentence(read_reason(remedy))
    if matters_if := record.get("matters_if"):
        finding.matters_if = as_sentence(read_reason(matters_if))
    finding.again = record.get("again", "")
    finding.is_default, finding.also = record["default"], list(map(read_finding, record["also"]))
    return finding
