"""Imports the usage that hosted providers report, as hits."""
