"""Live probes, which check an engine by sending it a limited number of requests."""
