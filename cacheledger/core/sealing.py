"""Encrypts data so that it can be read only while everyone it concerns still has a key in the vault."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cacheledger.core.events import Hit

LEDGER_HOLDER = "ledger"
"""A key holder of all sealed data, so that data which names nobody has a key too."""
ERASED_HANDLE = "erased"
"""Replaces the handle of an erased person or document, in events that arrive after the erasure."""
NONCE_BYTES = 12


def seal(plain: bytes, holders: Iterable[str], keys: Mapping[str, bytes], nonce: bytes) -> bytes | None:
    """Encrypts with AES-256-GCM under a hash of all the holders' keys. Returns None if one is erased."""
    cipher = _cipher(holders, keys)
    return nonce + cipher.encrypt(nonce, plain, None) if cipher else None


def unseal(sealed: bytes, holders: Iterable[str], keys: Mapping[str, bytes]) -> bytes | None:
    cipher = _cipher(holders, keys)
    return cipher.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], None) if cipher else None


def key_holders(hit: Hit) -> set[str]:
    """Returns the hit's user, and each data subject and document of a segment that is not public."""
    holders = {hit.caller.person} if hit.caller.person else set()
    for segment in hit.segments:
        labels = segment.labels
        if labels.scope != "public":
            holders.update(labels.subjects)
            if labels.document:
                holders.add(labels.document)
    return holders


def _cipher(holders: Iterable[str], keys: Mapping[str, bytes]) -> AESGCM | None:
    try:
        material = b"".join([keys[holder] for holder in sorted({LEDGER_HOLDER, *holders})])
    except KeyError:
        return None
    return AESGCM(blake2b(material, digest_size=32).digest())
