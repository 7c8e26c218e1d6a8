"""Live probes: a few bounded requests to an engine that the operator names."""
