"""The workbench: a local server for the page in `frontend/workbench`. The user's code runs only in its jobs."""
