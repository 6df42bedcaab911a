"""Scores `grounded` on the data-to-text answers of RAGTruth (Niu et al., MIT), as its annotators labelled them.

    python benchmarks/ragtruth.py data2txt.jsonl [--part tuning] [--show]

The sources are sorted by id and dealt in turn: the first, third and so on are for tuning, and the others are held out.
Precision is the share of flags inside a labelled span that holds a digit. Recall is the share of such spans flagged.
The held-out part was scored once, when the code was final. Its answers describe businesses, in English.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from towtank.checks.grounding.grounded import trace_figures
from towtank.importers.traces import trace_from_messages


def flags_of(source, reply):
    call = {"id": "a", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Tell me about it."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": json.dumps(source)},
        {"role": "assistant", "content": reply},
    ]
    trace = trace_from_messages(messages)
    return trace_figures(trace, trace.last_reply).missing


def overlaps(flag, span):
    return flag.start < span["end"] and span["start"] < flag.end


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--part", choices=["tuning", "held-out"], default="held-out")
    parser.add_argument("--show", action="store_true", help="print the wrong flags and the missed spans")
    options = parser.parse_args()
    rows = [json.loads(line) for line in options.file.read_text(encoding="utf-8").splitlines()]
    rows.sort(key=lambda row: row["source_id"])
    counts, mistakes = Counter(), []
    for row in rows[options.part == "held-out" :: 2]:
        for answer in row["responses"]:
            text = answer["response"]
            spans = [s for s in answer["labels"] if any(map(str.isdigit, text[s["start"] : s["end"]]))]
            flags = flags_of(row["source"], text)
            wrong = [flag for flag in flags if not any(overlaps(flag, span) for span in spans)]
            missed = [span for span in spans if not any(overlaps(flag, span) for flag in flags)]
            counts.update(answers=1, flags=len(flags), right=len(flags) - len(wrong))
            counts.update(spans=len(spans), caught=len(spans) - len(missed))
            for flag in wrong:
                before, after = text[max(flag.start - 70, 0) : flag.start], text[flag.end : flag.end + 40]
                mistakes.append(f"{row['source_id']} wrong: {f'{before}«{flag.text}»{after}'!r}")
            mistakes += [f"{row['source_id']} missed: {text[span['start'] : span['end']]!r}" for span in missed]
    if options.show:
        print(*mistakes, sep="\n")
    print(f"{options.part}: {counts['answers']} answers")
    print(f"precision: {counts['right']} of {counts['flags']} flags, {counts['right'] / counts['flags']:.1%}")
    print(f"recall: {counts['caught']} of {counts['spans']} spans, {counts['caught'] / counts['spans']:.1%}")


if __name__ == "__main__":
    main()
