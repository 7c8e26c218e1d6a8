"""Metrics, health checks and logs for operators. Nothing here loads a database library."""
