"""promptfoo's configs, lists of tests and sheets."""
