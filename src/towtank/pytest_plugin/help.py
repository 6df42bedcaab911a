"""What `pytest --help` says of the plugin and its options."""

from towtank.core.sentences import msg

HELP = {
    "towtank": msg("pytest_help", "testing agents with towtank"),
    "--tank-concurrency": msg("pytest_help_concurrency", "Run up to N trials of a suite at once."),
    "--tank-repeat": msg("pytest_help_repeat", "Trials of each case of a suite."),
    "--tank-timeout": msg("pytest_help_timeout", "Time limit of one trial."),
    "--tank-max-cost": msg("pytest_help_max_cost", "Stop once live model calls have cost this much."),
    "--tank-mode": msg("pytest_help_mode", "Call real models and tools, also record them, or replay."),
    "--tank-only-missing": msg("pytest_help_only_missing", "With --tank-mode record: record only what is missing."),
    "--tank-prune": msg("pytest_help_prune", "Remove from the recordings the calls that passing tests do not use."),
    "--tank-update-snapshots": msg(
        "pytest_help_update_snapshots", "Write the files that snapshot checks compare with."
    ),
    "--tank-json": msg("pytest_help_json", "Write the whole result as JSON, as `towtank run --json` does."),
    "--tank-html": msg("pytest_help_html", "Write the report as one HTML file."),
    "--tank-markdown": msg("pytest_help_markdown", "Write a Markdown summary, as for a pull request."),
    "--tank-baseline": msg("pytest_help_baseline", "The run that no_regression gates and the reports compare with."),
}
