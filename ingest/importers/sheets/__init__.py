"""Rates and budgets, read from CSV or xlsx as finance saves them."""
