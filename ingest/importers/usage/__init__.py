"""Imports the usage that hosted providers report, and records it as hit events."""
