"""The parts of a run that is split over machines, and their merging. Gates wait for the merge."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from towtank.core.errors import InputError, Source
from towtank.core.sentences import Sentence, joined, lines, msg, msg_count
from towtank.store.provenance import changed_inputs, changed_options
from towtank.store.run import Run, Shard, count_trials, first_few, load_run, shard_of, whole_gates
from towtank.store.writer import RunWriter


class ShardRun(NamedTuple):
    """A shard's results, with the path or id that they were given by."""

    shard: Shard
    given: str
    run: Run


def load_shards(paths: Sequence[str]) -> list[ShardRun]:
    """In order. Raises `InputError` unless they are all the shards of one run, each complete and given once."""
    parts = sorted(map(_load_shard, paths), key=lambda part: part.shard)
    first = parts[0]
    for previous, part in itertools.pairwise(parts):
        if changes := list(_differences(first, part)):
            names = {"a": first.given, "b": part.given}
            problem = msg("shards_differ", "{a} and {b} are not shards of one run:", **names)
            remedy = msg("run_shards_alike", "Run every shard on the same files, with the same options.")
            raise InputError(lines(joined("\n  ", [problem, *changes]), remedy))
        if part.shard == previous.shard:
            facts: dict[str, object] = {"shard": part.shard, "a": previous.given, "b": part.given}
            raise InputError(msg("shard_doubled", "shard {shard} is given twice, as {a} and {b}. Keep one.", **facts))
    total = first.shard.total
    if missing := sorted(set(range(1, total + 1)) - {part.shard.number for part in parts}):
        ids, count = first_few([f"{number}/{total}" for number in missing]), len(missing)
        problem = msg_count(
            "shards_missing", "shard {ids} is missing", "shards {ids} are missing", count=count, ids=ids
        )
        remedy = msg("give_all_shards", ", so nothing was merged. Give all {total}, the empty ones too.", total=total)
        raise InputError(problem + remedy)
    for part in parts:
        if left := sum(case.trials_not_run for case in part.run.cases):
            facts = {"shard": part.shard, "trials": count_trials(left)}
            problem = msg("shard_unfinished", "shard {shard} did not finish: {trials} did not run. ", **facts)
            remedy = msg("finish_shard", "Finish it with `towtank run --resume`, or run it again.")
            raise InputError(problem + remedy, Source(part.given))
    return parts


def merge_shards(parts: Sequence[ShardRun], root: Path) -> Run:
    """Stores the whole run under `root`."""
    runs = [part.run for part in parts]
    # Taking one case from each in turn undoes the dealing.
    cases = [case for row in itertools.zip_longest(*(run.cases for run in runs)) for case in row if case]
    origin = {key: value for key, value in runs[0].provenance.items() if key != "merge_gates"}
    origin["options"] = {key: value for key, value in origin["options"].items() if key != "shard"}
    origin["started"] = min(run.provenance["started"] for run in runs)
    origin["merged_from"] = [run.id for run in runs]
    for run in runs:
        if environments := run.provenance.get("environments"):
            origin["environments"] = environments | origin.get("environments", {})
    planned = [*(case.info for case in cases), *runs[0].skipped.values()]
    with RunWriter.create(origin, whole_gates(runs[0]), planned, root) as writer:
        for case in cases:
            writer.add(*case.trials)
        for search in runs[0].searches.values():
            writer.add_search(search)
        writer.close(max(run.duration or 0.0 for run in runs))
    return writer.run


def _load_shard(given: str) -> ShardRun:
    run = load_run(given)
    if shard := shard_of(run):
        return ShardRun(shard, given, run)
    problem = msg("not_a_shard", "this run is not a shard. Give the results of `towtank run --shard I/N`.")
    raise InputError(problem, Source(given))


def _differences(first: ShardRun, other: ShardRun) -> Iterator[Sentence]:
    a, b = first.run.provenance, other.run.provenance
    if first.shard.total != other.shard.total:
        yield msg("shard_totals_differ", "they are shards {one} and {other}", one=first.shard, other=other.shard)
    yield from changed_options(a["options"] | {"shard": None}, b["options"] | {"shard": None})
    files = list(changed_inputs(a.get("inputs", {}), b.get("inputs", {})))
    yield from files
    commits = sorted(str(commit)[:10] for commit in {a.get("git_commit"), b.get("git_commit")} - {None})
    if len(commits) > 1:
        yield msg("shard_commits_differ", "they ran at the git commits {a} and {b}", a=commits[0], b=commits[1])
    if not files and whole_gates(first.run) != whole_gates(other.run):
        yield msg("shard_gates_differ", "their gates had other limits, baselines or labels")
