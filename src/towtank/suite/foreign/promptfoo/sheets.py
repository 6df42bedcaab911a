"""A row of promptfoo's CSV or workbook as the test that a config would hold."""

import re
from typing import Any

from towtank.core.values import as_text, parse_json
from towtank.files.tables import trimmed

_TYPES = (
    "answer-relevance bleu classifier contains contains-all contains-any contains-html contains-json contains-sql "
    "contains-xml context-faithfulness context-recall context-relevance conversation-relevance cost equals factuality "
    "finish-reason g-eval gleu guardrails icontains icontains-all icontains-any is-html is-json is-refusal is-sql "
    "is-valid-function-call is-valid-openai-function-call is-valid-openai-tools-call is-xml javascript latency "
    "levenshtein llm-rubric meteor model-graded-closedqa model-graded-factuality moderation perplexity "
    "perplexity-score pi python regex rouge-n ruby search-rubric similar similar:cosine similar:dot similar:euclidean "
    "skill-used starts-with tool-call-f1 trace-error-spans trace-span-count trace-span-duration webhook word-count "
    "trajectory:goal-success trajectory:step-count trajectory:tool-args-match trajectory:tool-sequence "
    "trajectory:tool-used fn eval grade"
)
_LONGEST_FIRST = "|".join(sorted(_TYPES.split(), key=len, reverse=True))
_ASSERTION = re.compile(rf"(not-)?({_LONGEST_FIRST})(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
_OLDER_NAMES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_DEFAULT_THRESHOLDS = {"similar": 0.8, "latency": 0.75, "cost": 0.75}
_THRESHOLD = re.compile(r"__config:__expected(\d*):threshold")
_OF_TESTS = "vars assert options description metadata provider providerOutput threshold assertScoringFunction $ref"
_TEST_KEYS = {"__description": "description", "__provideroutput": "providerOutput"}


def is_row(written: dict[str, Any]) -> bool:
    """Whether it is a sheet's row, also in JSON, and not a test with keys of its own."""
    if any(key.startswith("__") for key in written):
        return True
    return written.keys().isdisjoint(_OF_TESTS.split())


def row_as_test(row: dict[str, Any]) -> dict[str, Any]:
    test: dict[str, Any] = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
    thresholds = {}
    for header, value in row.items():
        name, cell = header.lower(), trimmed(as_text("" if value is None else value))
        if not name.startswith("__"):
            test["vars"][header] = cell
        elif not cell or name == "__metric":
            continue
        elif name.startswith("__expected"):
            test["assert"].append(_assertion(cell))
        elif name in ("__prefix", "__suffix"):
            test["options"][name[2:]] = value
        elif name.startswith("__metadata"):
            key = header.partition(":")[2]
            items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", cell)]
            test["metadata"][key.removesuffix("[]")] = items if key.endswith("[]") else cell
        elif found := _THRESHOLD.fullmatch(name):
            thresholds[int(found[1] or 1)] = parse_json(cell.replace(",", "."))
        else:
            test[_TEST_KEYS.get(name, header[2:])] = cell
    for number, assertion in enumerate(test["assert"], 1):
        if number in thresholds:
            assertion["threshold"] = thresholds[number]
    return test


def _assertion(cell: str) -> dict[str, Any]:
    found = _ASSERTION.fullmatch(cell)
    if not found or (found[2] in _OLDER_NAMES and found[4] is None):
        return {"type": "equals", "value": cell}
    negation, kind, threshold, value = found.groups("")
    return {
        "type": negation + _OLDER_NAMES.get(kind, kind),
        "value": value.strip() or None,
        "threshold": float(threshold) if threshold else _DEFAULT_THRESHOLDS.get(kind),
    }
