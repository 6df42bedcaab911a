"""Running cases from the page, and reading the runs that are stored."""
