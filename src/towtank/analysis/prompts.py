"""What a variant's system prompts changed, as the traces of its trials show it."""

from collections.abc import Iterator, Sequence

from towtank.core.messages import system_prompt
from towtank.core.result import CaseResult
from towtank.core.trace import Step
from towtank.store.records import Record
from towtank.store.run import Run


def variant_prompts(run: Run, cases: Sequence[CaseResult]) -> list[Record]:
    """For the cases of one variant: `{label, agent, a, b, lines}` for each prompt, from the agent's own to that one.

    A prompt that no request carried has only its `label`. The first trial that sent one speaks for all, so that a
    large run's traces need not be read.
    """
    found: dict[tuple[str, str], list[Record]] = {}
    for case in cases:
        for trial in case.trials:
            wanted = [label for label in case.info.prompts if not found.get((case.info.suite, label))]
            steps = run.trace_of(trial).of_kind("model") if wanted else []
            for label in wanted:
                found[case.info.suite, label] = list(_changes(label, steps))
    records = []
    for (_, label), changes in found.items():
        records += [change for change in changes or [{"label": label}] if change not in records]
    return records


def _changes(label: str, steps: Sequence[Step]) -> Iterator[Record]:
    """One for each agent, whose own prompt may differ from request to request."""
    from towtank.analysis.prose_diff import diff_lines

    agents = set()
    for step in steps:
        fact = step.fact("prompt", {})
        if fact.get("label") == label and "was" in fact and step.agent not in agents:
            agents.add(step.agent)
            old, new = fact["was"], system_prompt(step.input["messages"])
            yield {"label": label, "agent": step.agent, "a": old, "b": new, "lines": diff_lines(old, new)}
