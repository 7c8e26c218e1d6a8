"""Renders a report as a PDF, with bundled fonts and no network access."""
