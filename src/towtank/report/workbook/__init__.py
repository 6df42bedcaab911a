"""A run as a workbook: the testers' own rows with the results beside them, and a summary."""
