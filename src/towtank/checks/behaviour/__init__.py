"""Rules over steps, and the contracts of tools."""
