"""What people said of replies, in a file beside the suite that a team can commit."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from towtank.core.sentences import msg
from towtank.core.trace import Trace
from towtank.files.writing import locked_for_editing
from towtank.runtime.imports import short_path
from towtank.store.formats import LABELS
from towtank.store.packaging import committed_path


@dataclass(frozen=True, slots=True)
class Label:
    """A person's verdict on one reply under one check."""

    key: str
    """From `label_key`. It alone decides what the label applies to; the texts below are for the reader."""
    case: str
    check: str
    question: str
    input: str
    reply: str
    human: bool
    judge: bool | None = None
    score: float | None = None
    note: str = ""
    why: str | None = None
    """Why review picked it, such as a low score. Empty if nothing did, and None in a label from an earlier release."""


def labels_file(suite_folder: Path, suite_name: str) -> Path:
    stem = Path(suite_name).name.removesuffix(".tank.yaml").replace(".", "-")
    return committed_path(suite_folder, "labels", f"{stem or 'suite'}.json")


def label_key(case: str, check: Any, trace: Trace) -> str:
    """What the user said counts as part of the case: "Yes" may be right for one question and wrong for the next."""
    facts = [case, check, [step.input for step in trace.of_kind("user")], trace.text]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]


def read_labels(path: Path) -> dict[str, Label]:
    """By key. There are none if the file is absent."""
    document = LABELS.read(path) or {"labels": []}
    with LABELS.reading(short_path(path)):
        return {label.key: label for label in map(_read_label, document["labels"])}


def save_label(path: Path, label: Label) -> None:
    save_labels(path, [label])


def save_labels(path: Path, labels: Iterable[Label]) -> None:
    """Reads the file anew, so that labels which arrived meanwhile are kept. Sorted, so that branches merge."""
    with locked_for_editing(path):
        # Of two people's answers on one reply, the later stands.
        _write_labels(path, read_labels(path) | {label.key: label for label in labels})


def replace_label(path: Path, key: str, old: Label | None, new: Label | None) -> bool:
    """None stands for no label. Returns False, and changes nothing, if the label is no longer `old`."""
    with locked_for_editing(path):
        labels = read_labels(path)
        if labels.pop(key, None) != old:
            return False
        _write_labels(path, labels | ({key: new} if new else {}))
    return True


def _write_labels(path: Path, labels: dict[str, Label]) -> None:
    ordered = sorted(labels.values(), key=lambda one: (one.case, one.key))
    LABELS.write(path, {"labels": [asdict(one) for one in ordered]})


def _read_label(record: dict[str, Any]) -> Label:
    label = Label(**{field.name: record[field.name] for field in fields(Label) if field.name in record})
    if not isinstance(label.human, bool):
        problem = msg("label_human_invalid", '"human" must be true or false in the label of case "{id}"', id=label.case)
        raise ValueError(problem)
    if not all(isinstance(text, str) for text in (label.key, label.case, label.note)):
        raise ValueError(msg("label_fields_not_text", '"key", "case" and "note" must be text'))
    return label
