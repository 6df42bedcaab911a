"""The check that one session's text stays out of another."""

from towtank.checks.isolation.check import NoSessionLeak as no_session_leak

__all__ = ["no_session_leak"]
