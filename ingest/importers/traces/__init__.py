"""Imports recorded traces: a reader for each format, and a replay through a model of the prefix cache."""
