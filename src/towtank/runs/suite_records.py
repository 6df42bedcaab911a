"""What a stored run keeps of its suites: their names and gates."""

from towtank.core.gate import Gate
from towtank.runs.records import Record


def suites_record(gates: dict[str, Gate | None]) -> list[Record]:
    return [{"name": name, "gate": {"pass_rate": gate.pass_rate} if gate else None} for name, gate in gates.items()]


def read_suites(records: list[Record]) -> dict[str, Gate | None]:
    return {record["name"]: Gate(record["gate"]["pass_rate"]) if record["gate"] else None for record in records}
