"""Checks of memory and of several agents."""
