"""Runs the user's code in a fresh process each time, in which the installed packages are imported already."""
