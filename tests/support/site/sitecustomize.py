"""Python loads this at start-up from PYTHONPATH, which puts the tests' subprocesses under the guard too."""

import network_guard

network_guard.install()
