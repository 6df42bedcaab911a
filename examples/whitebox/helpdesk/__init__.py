"""A small agent harness that knows nothing of towtank."""
