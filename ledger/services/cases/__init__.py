"""Findings grouped by cause, and what people did about them."""
