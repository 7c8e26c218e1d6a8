"""Keys, and the values derived from them. Every keyed value can be traced to its key by name."""

import hmac
from hashlib import blake2b
from typing import Literal

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Struct

KeyPurpose = Literal["checkpoint", "control", "context", "batch", "pseudonym", "fingerprint", "fork"]
PseudonymKind = Literal["person", "document", "conversation", "turn", "version"]


class Key(Struct, frozen=True):
    """32 secret bytes: a MAC key, or an Ed25519 seed, by its purpose."""

    name: str
    secret: bytes

    def __repr__(self) -> str:
        return f"Key({self.name!r})"

    def digest(self, *parts: object, size: int = 16) -> bytes:
        """A keyed hash in which ("ab", "c") and ("a", "bc") differ."""
        return blake2b(msgspec.msgpack.encode(parts), key=self.secret, digest_size=size).digest()

    def signer(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.secret)

    def public(self) -> bytes:
        return self.signer().public_key().public_bytes_raw()


class EngineKeys(Struct, frozen=True):
    """All that one engine holds. None of it signs a context, a control or a checkpoint."""

    engine: str
    batch: Key
    pseudonym: Key
    fingerprint: Key
    fork: Key
    context_verifiers: dict[str, bytes]
    control_verifiers: dict[str, bytes]


class ApplicationKeys(Struct, frozen=True):
    """All that an application holds: it signs contexts, and reads the controls as an engine does."""

    context: Key
    pseudonym: Key
    control_verifiers: dict[str, bytes]


def derive_batch_key(master: Key, engine: str) -> Key:
    """Each engine gets its own, so that one cannot speak for another in another jurisdiction."""
    return Key(master.name, master.digest("engine", engine, size=32))


def compute_mac(key: Key, data: bytes) -> str:
    return f"{key.name}:{hmac.digest(key.secret, data, 'sha256').hex()}"


def pseudonym(key: Key, kind: PseudonymKind, entity: str | None, outside_id: str) -> str:
    """The name under which an id leaves the engine's host. Ids are qualified by entity."""
    return f"{key.name}:{key.digest(kind, entity, outside_id, size=12).hex()}"


def fingerprint(key: Key, content: bytes) -> str:
    """Equal content has equal fingerprints; without the key, one confirms no guess."""
    return f"{key.name}:{blake2b(content, key=key.secret, digest_size=8).hexdigest()}"
