# The suites in there are data, not tests.
collect_ignore = ["v1"]
