"""Checks an installation as this host sees it. It makes no key, topic or ledger, and records nothing."""
