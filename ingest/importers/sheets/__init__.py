"""Parses sheets of rates, owners and budgets from CSV or xlsx, for `ledger.services.sheets` to load."""
