"""Saving what happened as a case, and editing cases."""
