"""Measurements, each a ratio taken in one run. `python -m benchmarks` runs them."""
