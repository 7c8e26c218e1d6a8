"""Keys, and the values derived from them. Every keyed value names the key that made it."""

import hmac
from hashlib import blake2b
from typing import Literal

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Struct

KeyPurpose = Literal["checkpoint", "control", "context", "batch", "pseudonym", "fingerprint", "fork"]
PseudonymKind = Literal["person", "document", "conversation", "turn", "version"]


class Key(Struct, frozen=True):
    """32 secret bytes, used as a MAC key or an Ed25519 seed depending on the key's purpose."""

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
    """The keys that one engine holds. None of them can sign a context, a control or a checkpoint."""

    engine: str
    batch: Key
    pseudonym: Key
    fingerprint: Key
    fork: Key
    context_verifiers: dict[str, bytes]
    control_verifiers: dict[str, bytes]


class BatchSigner(Struct, frozen=True):
    """All that a sender of events needs if it sees no prompts, such as an import of usage."""

    engine: str
    batch: Key


class ApplicationKeys(Struct, frozen=True):
    """The keys that an application holds, to sign contexts and to verify the controls."""

    context: Key
    pseudonym: Key
    control_verifiers: dict[str, bytes]


def derive_batch_key(master: Key, engine: str) -> Key:
    """Each engine gets its own key, so that it cannot pose as an engine in another jurisdiction."""
    return Key(master.name, master.digest("engine", engine, size=32))


def compute_mac(key: Key, data: bytes) -> str:
    return f"{key.name}:{hmac.digest(key.secret, data, 'sha256').hex()}"


def pseudonym(key: Key, kind: PseudonymKind, entity: str | None, outside_id: str) -> str:
    """Returns the pseudonym under which an id leaves the engine's host. Ids are qualified by entity."""
    return f"{key.name}:{key.digest(kind, entity, outside_id, size=12).hex()}"


def fingerprint(key: Key, content: bytes) -> str:
    """Equal content has equal fingerprints. Without the key, a fingerprint cannot confirm a guess."""
    return f"{key.name}:{blake2b(content, key=key.secret, digest_size=8).hexdigest()}"
