"""Signed checkpoints and proofs as text: C2SP signed-note, tlog-checkpoint and tlog-proof."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cacheledger.core.errors import BadInput, CheckFailed
from cacheledger.core.keys import Key

MAX_NOTE_BYTES = 128 * 1024
"""Room for the 16 signatures that signed-note allows. A post-quantum one is up to 5 kB before base64."""
_ED25519 = b"\x01"
_SUCCESSION = "cacheledger-succession 1\n"


class Verifier(NamedTuple):
    """A named Ed25519 public key. Its text is signed-note's verifier key."""

    name: str
    public: bytes

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.public).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{_base64(_ED25519 + self.public)}"

    @classmethod
    def parse(cls, text: str) -> "Verifier":
        match = re.fullmatch(r"([^\s+]+)\+([0-9a-f]{8})\+(A[A-Za-z0-9+/]{43})", text.strip())
        verifier = cls(match[1], b64decode(match[3])[1:]) if match else None
        if verifier is None or str(verifier) != text.strip():
            raise BadInput("that is not a verifier key; `cacheledger key` prints one")
        return verifier


class Checkpoint(NamedTuple):
    origin: str
    """The ledger's name, a slash and the log's name."""
    size: int
    root: bytes

    @property
    def log(self) -> str:
        return self.origin.rpartition("/")[2]


class InclusionProof(NamedTuple):
    leaf: bytes
    hashes: list[bytes]
    note: str


def sign_note(body: str, name: str, key: Key) -> str:
    """`body` ends in a newline. Its first two lines must not read as another kind of note's."""
    signature = Verifier(name, key.public()).id + key.signer().sign(body.encode())
    return f"{body}\n\N{EM DASH} {name} {_base64(signature)}\n"


def open_note(note: str, verifiers: Iterable[Verifier], what: str) -> str:
    """Verifies a signed note and returns its body. `what` names the note in errors.

    It needs at least one valid signature by the verifiers, and no invalid one. Other signatures are ignored.
    """
    text, _, signatures = note.rpartition("\n\n")
    try:
        body = f"{text}\n".encode()
        lines = [line.split(" ") for line in signatures.removesuffix("\n").split("\n")]
        signed = [(dash, name, b64decode(signature, validate=True)) for dash, name, signature in lines]
        well_formed = (
            len(note.encode()) <= MAX_NOTE_BYTES
            and not re.search(r"[\0-\t\v-\x1f]", note)
            and all(dash == "\N{EM DASH}" and re.fullmatch(r"[^\s+]+", name) for dash, name, _ in signed)
        )
    except ValueError:
        well_formed = False
    if not well_formed:
        raise CheckFailed(f"{what} is not a well-formed signed note")
    known = {(each.name, each.id): each.public for each in verifiers}
    ours = [(known[name, each[:4]], each[4:]) for _, name, each in signed if (name, each[:4]) in known]
    if not ours:
        raise CheckFailed(f"{what} is not signed by a trusted key")
    try:
        for public, signature in ours:
            Ed25519PublicKey.from_public_bytes(public).verify(signature, body)
    except InvalidSignature:
        raise CheckFailed(f"the signature on {what} is wrong") from None
    return f"{text}\n"


def sign_checkpoint(checkpoint: Checkpoint, name: str, key: Key) -> str:
    return sign_note(f"{checkpoint.origin}\n{checkpoint.size}\n{_base64(checkpoint.root)}\n", name, key)


def open_checkpoint(note: str, verifiers: Iterable[Verifier]) -> Checkpoint:
    match = re.match(r"([^\n]+)\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n", note)
    if match is None:
        raise CheckFailed("the checkpoint is not a well-formed signed note")
    open_note(note, verifiers, f"the checkpoint of {match[2]} entries")
    return Checkpoint(match[1], int(match[2]), b64decode(match[3]))


def sign_succession(successor: Verifier, key: Key) -> str:
    """A note in which the outgoing key states that `successor` signs from now on."""
    return sign_note(f"{_SUCCESSION}{successor}\n", successor.name, key)


def follow_successions(trusted: Iterable[Verifier], successions: Iterable[str]) -> list[Verifier]:
    """The trusted keys, then each that a trusted one named as its successor. Give the oldest note first."""
    known = list(trusted)
    for note in successions:
        with suppress(CheckFailed, BadInput):  # A note signed by an untrusted key is ignored.
            body = open_note(note, known, "a succession")
            if body.startswith(_SUCCESSION):
                known.append(Verifier.parse(body.removeprefix(_SUCCESSION)))
    return list(dict.fromkeys(known))


def format_proof(index: int, proof: Sequence[bytes], note: str) -> str:
    return (
        "".join(
            f"{line}\n" for line in ["c2sp.org/tlog-proof@v1", f"index {index}", *map(_base64, proof), ""]
        )
        + note
    )


def _base64(data: bytes) -> str:
    return b64encode(data).decode()
