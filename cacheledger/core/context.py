"""A request's context: who sends it, and how its segments are labelled.

`X-Cache-Context` comes from a trusted party, as a signed token or, behind a trusted gateway, as JSON.
`X-Cache-Labels` holds the caller's own labels, which can narrow a scope but never widen it.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple, TypeVar

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import Meta, Struct

from cacheledger.core.application_records import ApplicationRecords
from cacheledger.core.errors import BadInput
from cacheledger.core.events import MAX_SUBJECTS, ContextStatus, Count, Name, SegmentType
from cacheledger.core.keys import Key
from cacheledger.core.scopes import DeclaredScope, Sensitivity

CONTEXT_HEADER = "X-Cache-Context"
LABELS_HEADER = "X-Cache-Labels"
AUDIENCE = "cacheledger"
MAX_HEADER_BYTES = 48 * 1024
MAX_LABELS = 256
CLOCK_LEEWAY_S = 30

T = TypeVar("T")


class Label(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Labels one message, the tool schemas, or a span of a message or of a raw prompt."""

    message: Count | Literal["tools"] | None = None
    """The index of a message, counting a separate system text as the first. None means a raw prompt."""
    start: Count | None = None
    end: Count | None = None
    """The span, in characters of the text, or in tokens where the prompt is token ids."""
    type: SegmentType | None = None
    scope: DeclaredScope | None = None
    sensitivity: Sensitivity | None = None
    owner: Name | None = None
    ttl_s: Count | None = None
    document: Name | None = None
    version: Name | None = None
    subjects: Annotated[tuple[Name, ...], Meta(max_length=MAX_SUBJECTS)] = ()
    sha256: Name | None = None
    """The digest of the span's UTF-8 text. On any other text, a signed label counts as an unsigned one."""


LabelList = Annotated[tuple[Label, ...], Meta(max_length=MAX_LABELS)]


class Context(Struct, frozen=True, omit_defaults=True):
    """Who sends a request, according to a trusted party.

    Its ids are raw, and never leave the engine's host.
    """

    entity: Name
    project: Name | None = None
    user: Name | None = None
    conversation: Name | None = None
    turn: Name | None = None
    agent: Name | None = None
    population: Name | None = None
    labels: LabelList = ()
    records: ApplicationRecords = ()


class ContextResult(NamedTuple):
    """A context, or None and the reason. `problem` never quotes what the caller sent."""

    context: Context | None
    status: ContextStatus
    problem: str | None = None
    api_key: str | None = None
    """The id of the caller's API key. It is not part of a `Context`, so no token or header can claim one."""
    per_user_conversations: bool = False
    """Callers choose their own conversation ids, so two users with one id are not in one conversation."""


def sign_context(context: Context, key: Key, expires_at: int) -> str:
    """Returns the context as a signed token (a JWT). `expires_at` is in milliseconds since 1970."""
    claims = {**msgspec.to_builtins(context), "aud": AUDIENCE, "exp": expires_at // 1000}
    return jwt.encode(claims, key.signer(), algorithm="EdDSA", headers={"kid": key.name})


def read_context(
    header: str | None, verifiers: Mapping[str, bytes], now: int, *, trusted_gateway: bool = False
) -> ContextResult:
    """Verifies a context header.

    Raises BadInput only for a header over the size limit, or for malformed claims from a trusted party.
    """
    if not header:
        return ContextResult(None, "missing")
    _check_size(CONTEXT_HEADER, header)
    if header.lstrip().startswith("{"):
        if not trusted_gateway:
            return ContextResult(None, "invalid", "the context is not signed, and no gateway is trusted")
        return ContextResult(_decode(CONTEXT_HEADER, header, Context), "gateway")
    try:
        verifier = verifiers.get(jwt.get_unverified_header(header).get("kid", ""))
        if verifier is None:
            return ContextResult(None, "invalid", "the context names a key that this engine does not know")
        claims = jwt.decode(
            header,
            Ed25519PublicKey.from_public_bytes(verifier),
            algorithms=["EdDSA"],
            audience=AUDIENCE,
            options={"require": ["exp"], "verify_exp": False, "verify_nbf": False, "verify_iat": False},
        )
        expires_s, starts_s = msgspec.convert((claims["exp"], claims.get("nbf", 0)), tuple[float, float])
    except (jwt.PyJWTError, msgspec.ValidationError, RecursionError, UnicodeError):
        return ContextResult(None, "invalid", "the context's signature, audience or expiry is invalid")
    if not starts_s - CLOCK_LEEWAY_S <= now / 1000 < expires_s + CLOCK_LEEWAY_S:
        return ContextResult(None, "expired", "the context has expired, or is not valid yet")
    try:
        context = msgspec.convert(claims, Context)
        msgspec.json.encode(context)  # PyJWT lets half of a surrogate pair through.
    except msgspec.ValidationError as error:
        raise BadInput(f"{CONTEXT_HEADER}: {error}") from None
    except UnicodeError:
        raise BadInput(f"{CONTEXT_HEADER}: a claim is not valid Unicode") from None
    return ContextResult(context, "signed")


def read_labels(header: str | None) -> tuple[Label, ...]:
    """Parses the caller's own labels. A BadInput may quote them, so return it but never log it."""
    if not header:
        return ()
    _check_size(LABELS_HEADER, header)
    labels = _decode(LABELS_HEADER, header, tuple[Label, ...])
    if len(labels) > MAX_LABELS:
        raise BadInput(f"{LABELS_HEADER} has {len(labels)} labels; the limit is {MAX_LABELS}")
    return labels


def _check_size(name: str, header: str) -> None:
    if len(header) > MAX_HEADER_BYTES:
        raise BadInput(f"{name} is {len(header)} bytes long; the limit is {MAX_HEADER_BYTES}")


def _decode(name: str, header: str, value_type: type[T]) -> T:
    try:
        return msgspec.json.decode(header, type=value_type)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise BadInput(f"{name}: {error}") from None
