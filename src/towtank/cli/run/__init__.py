"""`towtank run`, its `--watch` and `--recheck`, and what ends a run that has frozen."""
