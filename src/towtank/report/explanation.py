"""Why a trial did not pass, as plain text."""

import re
import shlex
from collections.abc import Callable, Iterable

from towtank.core.result import CaseInfo, CaseResult, TrialResult
from towtank.core.sentences import msg
from towtank.core.values import clip
from towtank.core.verdict import Verdict
from towtank.core.words import count, word
from towtank.report.expectation import expected_and_actual, trial_reason
from towtank.report.text import capitals, first_line, in_brackets, inert, labelled, one_line, pad
from towtank.store.run import Run, whole_gates

PRINTED_LINES = 20
LINE_LENGTH = 1000


def explain(trial: TrialResult, again: str = "") -> str:
    """`again` is the command that runs the case again."""
    place = _place(trial)
    lines = []
    objections = [verdict for verdict in trial.objections if not _repeats_a_crash(verdict, trial)]
    hard = [(verdict, "" if verdict.status == trial.status else verdict.status) for verdict in objections]
    has_said_not_checked = False
    for verdict, label in [*hard, *((verdict, "soft") for verdict in trial.soft_failures)]:
        if verdict.code != "not_checked":
            lines += _verdict_lines(verdict, place, label)
        elif not has_said_not_checked:
            # It holds for all the checks that it stopped, so it names the line of none.
            has_said_not_checked = True
            lines += _verdict_lines(verdict.replace(source="", turn=None), place, label)
    for earlier in trial.earlier_attempts:
        for verdict in earlier.objections:
            if verdict.status == "fail":
                first, *rest = _verdict_lines(verdict, place, "")
                lines += labelled(
                    msg("label_retried", "retried:"),
                    [
                        str(
                            msg(
                                "attempt_failed",
                                "attempt {attempt} failed: {why}",
                                attempt=earlier.attempt,
                                why=first,
                            )
                        ),
                        *rest,
                    ],
                )
    if trial.case.precondition and hard:
        lines += inert(str(msg("precondition_was", "precondition: {text:hang}", text=trial.case.precondition))).split(
            "\n"
        )
    for warning in trial.warnings:
        lines += labelled(msg("label_warning", "warning:"), inert(str(warning)).split("\n"))
    if trial.output.strip():
        lines += labelled(msg("label_printed", "printed:"), _last_lines(trial.output))
    body = [f"  {clip(line, LINE_LENGTH)}".rstrip() for line in lines]
    if again:
        body.append(again_line(again))
    # Once more as a whole, since parts that are harmless alone can join to a CI command.
    return inert("\n".join([headline(trial), *body]))


def _repeats_a_crash(verdict: Verdict, trial: TrialResult) -> bool:
    """Whether `invariants` has found nothing but exceptions that the trial reports by itself."""
    if not verdict.sentence.find("turn_crashed"):
        return False
    reported = {("crash", problem.step) for problem in trial.problems if problem.check == "crash"}
    found = {(each["kind"], each["step"]) for each in (verdict.data or {}).get("violations", ())}
    return bool(found) and found <= reported


def again_line(command: str) -> str:
    return "  " + pad(msg("label_again", "again:"), 9) + one_line(command)


def representative_trial(case: CaseResult) -> TrialResult | None:
    """The first trial that ended as its case did, or else the first that did not pass."""
    failed = [trial for trial in case.trials if trial.status != "pass"]
    return next((trial for trial in failed if trial.status == case.status), failed[0] if failed else None)


def case_reason(case: CaseResult) -> str:
    """Why a case did not pass, in one line."""
    trial = representative_trial(case)
    return (
        first_line(trial_reason(trial))
        if trial
        else str(msg("trials_not_run", "{trials} did not run", trials=count(case.trials_not_run, "planned trial")))
    )


def headline(trial: TrialResult) -> str:
    case = trial.case
    needed = (
        str(msg("trials_must_pass", ", {needed} must pass", needed=case.passes_to_pass))
        if case.passes_to_pass < case.planned_trials
        else ""
    )
    which = (
        str(
            msg(
                "trial_number_of",
                "(trial {number} of {planned_trials}{needed})",
                number=trial.number,
                planned_trials=case.planned_trials,
                needed=needed,
            )
        )
        if case.planned_trials > 1
        else ""
    )
    attempt = str(msg("attempt_number", "(attempt {attempt})", attempt=trial.attempt)) if trial.earlier_attempts else ""
    return one_line(
        "  ".join(filter(None, [f"{capitals(word(trial.status))} {case.id}", _place(trial), which, attempt]))
    )


def again_command(case: CaseInfo, options: Iterable[str] = ()) -> str:
    """Selects exactly this case, since a keyword that is a whole id selects no other."""
    suite = f"./{case.suite}" if case.suite.startswith("-") else case.suite
    if suite.endswith(".py"):
        # A test's second agent is stored as `name #2`.
        return f"pytest {_quote(suite + '::' + re.sub(r' #[0-9]+$', '', case.id))}"
    return command_line(["towtank", "run", suite, "-k", case.id, *options])


def again_for(run: Run) -> Callable[[CaseInfo], str]:
    """`again_command` with those of the run's options that can change one case's verdict."""
    options = run.options
    # One case cannot meet a gate that is over others, so it is run on its own merits.
    gated = {suite for suite, plan in whole_gates(run).items() if plan.gates or options.get("no_gates")}

    def ungating(case: CaseInfo) -> list[str]:
        return ["--no-gates"] if case.suite in gated else []

    if log := options.get("log"):
        words = ["towtank", "trace", log["file"], *(["--text", log["text"]] if log.get("text") else [])]
        return lambda case: " ".join(map(_quote, [*words, "--check", case.suite, "-k", case.id, *ungating(case)]))
    flags = [] if options.get("mode") in (None, "live") else ["--mode", options["mode"]]
    if options.get("only_missing"):
        flags.append("--only-missing")
    for key in ("repeat", "timeout"):
        if options.get(key) is not None:
            flags += [f"--{key}", f"{options[key]:.15g}"]
    return lambda case: again_command(case, [*flags, *ungating(case)])


def record_command(run: Run, cases: Iterable[CaseInfo]) -> str:
    """Records what these cases of a replay lack. Calls that have not changed are replayed, and their files stay."""
    options = run.options
    suites = list(dict.fromkeys(f"./{case.suite}" if case.suite.startswith("-") else case.suite for case in cases))
    is_pytest = any(suite.endswith(".py") for suite in suites)
    prefix = "--tank-" if is_pytest else "--"
    words = ["pytest", *suites] if is_pytest else ["towtank", "run", *suites]
    if options.get("keyword"):
        words += ["-k", options["keyword"]]
    for tag in options.get("tags") or ():
        words += ["--tag", tag]
    if options.get("repeat") is not None:
        words += [f"{prefix}repeat", str(options["repeat"])]
    return " ".join(map(_quote, [*words, f"{prefix}mode", "record", f"{prefix}only-missing"]))


def command_line(words: Iterable[str]) -> str:
    """Ready to paste into a shell."""
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    # shlex would also quote plain Chinese, which no shell needs.
    if re.fullmatch(r"[\w@%+:,./-][\w@%+:,./=-]*", word):
        return word
    if one_line(word) == word and "\t" not in word:
        return shlex.quote(word)
    # A character that cannot be shown has to be spelled in a way that the shell reads back.
    data = word.encode("utf-8", "surrogatepass")
    return "$'" + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in data) + "'"


def _place(trial: TrialResult) -> str:
    return next((verdict.source for verdict in trial.objections[:1] if verdict.source), trial.case.source)


def _verdict_lines(verdict: Verdict, place: str, label: str) -> list[str]:
    first, *rest = inert(expected_and_actual(verdict) or verdict.check or verdict.status).split("\n")
    source = verdict.source if verdict.source != place else ""
    first += in_brackets(msg("turn_place", "turn {turn}", turn=verdict.turn) if verdict.turn else "", source)
    return labelled(word(label) + ":", [first, *rest]) if label else [first, *rest]


def _last_lines(output: str) -> list[str]:
    lines = output.rstrip("\r\n").split("\n")
    # The bar keeps a printed line from passing for one of towtank's, or for a command to a CI server.
    shown = [f"| {inert(line.removesuffix(chr(13)))}" for line in lines[-PRINTED_LINES:]]
    hidden = len(lines) - len(shown)
    return (
        [str(msg("lines_in_stored_run", "({lines} in the stored run)", lines=count(hidden, "earlier line"))), *shown]
        if hidden
        else shown
    )
