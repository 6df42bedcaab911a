"""`towtank load`: holds a load on an agent, and measures success and latency."""
