"""Closing a month. What each payer owes is recorded once, and corrected only in later months."""
