"""The `not_disclosed` check, and the two searches that it makes."""
