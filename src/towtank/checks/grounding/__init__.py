"""Checks that a reply rests on what the agent was told."""
