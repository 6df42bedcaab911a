"""Suite files: finding, loading and saving them, and selecting their cases."""

from towtank.suite.discovery import find_suites
from towtank.suite.loader import load_suite
from towtank.suite.saving import save_suite
from towtank.suite.selection import select

__all__ = ["find_suites", "load_suite", "save_suite", "select"]
