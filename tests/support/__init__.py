"""Launchers and helpers that the tests share."""
