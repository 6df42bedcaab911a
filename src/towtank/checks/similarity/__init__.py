"""Checks that a reply is close to a text. `lexical` and `local` work on any texts, outside a run too."""

from towtank.checks.similarity.check import Similar as similar

__all__ = ["similar"]
