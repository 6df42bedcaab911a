"""Working from production logs."""
