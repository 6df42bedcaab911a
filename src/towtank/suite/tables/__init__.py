"""A table of cases as testers keep it: its columns, its cells, its rows, and rows that make one conversation."""
