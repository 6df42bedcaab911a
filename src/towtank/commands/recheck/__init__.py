"""`run --recheck`: today's checks, labels and gates on the traces of a stored run."""
