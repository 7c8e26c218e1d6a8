"""Finds text that looks like a credential. Nothing found is kept, logged or tried against its service."""

from ledger.core.credentials.scanning import Found, find_credentials

__all__ = ["Found", "find_credentials"]
