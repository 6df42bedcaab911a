"""The commands that search for findings: `audit`, `sweep` and `race`."""
