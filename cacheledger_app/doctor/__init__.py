"""Checks an installation as this host sees it. It creates no key, topic or ledger, and records nothing."""
