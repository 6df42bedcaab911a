"""Checks of how state changes."""
