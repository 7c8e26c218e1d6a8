"""Closing a month: who owes what, recorded once, and corrected only in later months."""
