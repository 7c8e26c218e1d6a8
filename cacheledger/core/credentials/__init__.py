"""Finds text that looks like a credential. A match is never stored, logged or tried against its service."""

from cacheledger.core.credentials.scanner import CredentialMatch, find_credentials

__all__ = ["CredentialMatch", "find_credentials"]
