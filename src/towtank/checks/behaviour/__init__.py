"""Rules over steps, and the contracts of tools."""

__all__: list[str] = []
