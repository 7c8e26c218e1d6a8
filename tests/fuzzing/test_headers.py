"""Whatever a request's headers hold, it is refused, or its labels fit a batch and are never wider."""

import jwt
import msgspec

from cacheledger.core.application_records import ApplicationRecords
from cacheledger.core.context import AUDIENCE, Context, read_context, read_labels, sign_context
from cacheledger.core.errors import BadInput
from cacheledger.core.events import Caller, SegmentLabels
from cacheledger.core.keys import Key
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.scopes import higher_sensitivity, intersect_scopes
from tests.support.events import POLICY, T0
from tests.support.fuzzing import damaged_bytes, damaged_json, fuzz

KEY = Key("k", bytes(32))
VERIFIERS = {KEY.name: KEY.public()}
RULES = parse_policy(POLICY)[0]
LABELS = [
    {"message": 0, "start": 1, "end": 5, "type": "document", "scope": "public", "sensitivity": "public"},
    {"message": "tools", "owner": "beta", "ttl_s": 60, "document": "d", "version": "1", "subjects": ["s"]},
]
STEP = {"id": "0" * 16, "kind": "relevance", "limit": 0.5, "segments": [{"type": "user", "kept": True}]}
CLAIMS = {
    "entity": "alpha",
    "project": "p",
    "user": "u",
    "conversation": "c",
    "labels": LABELS,
    "records": [STEP],
}


def labelled(context, unsigned=()):
    found = label_prompt(RULES, context, [Span("user", context.labels if context else (), unsigned)], KEY)
    sent = found.caller, found.segments[0], found.records
    assert (
        msgspec.json.decode(msgspec.json.encode(sent), type=tuple[Caller, SegmentLabels, ApplicationRecords])
        == sent
    )
    return found.segments[0]


def test_a_gateways_context():
    def read(header):
        labelled(read_context(header.decode("latin-1"), VERIFIERS, T0, trusted_gateway=True).context)

    fuzz(1000, lambda draw: damaged_json(draw, CLAIMS), read, BadInput)


def test_a_signed_context_with_any_claims():
    claims = CLAIMS | {"aud": AUDIENCE, "exp": T0 // 1000 + 60, "nbf": 0, "iat": 0, "sub": "s", "jti": "j"}

    def read(payload):
        token = jwt.PyJWS().encode(payload, KEY.signer(), "EdDSA", {"kid": KEY.name})
        labelled(read_context(token, VERIFIERS, T0).context)

    fuzz(600, lambda draw: damaged_json(draw, claims), read, BadInput)


def test_a_damaged_token_never_gives_another_context():
    context = msgspec.convert(CLAIMS, Context)
    token = sign_context(context, KEY, T0 + 60_000).encode()
    head = {"alg": "EdDSA", "kid": KEY.name, "typ": "JWT"}

    def damage(draw):
        if draw.random() < 0.3:
            return damaged_bytes(draw, token)
        changed = damaged_json(draw, head | draw.choice(({}, {"crit": ["b64"], "b64": False})))
        return jwt.utils.base64url_encode(changed) + token[token.index(b".") :]

    def read(header):
        assert read_context(header.decode("latin-1"), VERIFIERS, T0).context in (None, context)

    fuzz(600, damage, read, BadInput)


def test_a_callers_own_labels_never_widen():
    context = Context("alpha", user="u")
    granted = labelled(context)

    def read(header):
        own = labelled(context, read_labels(header.decode("latin-1")))
        assert intersect_scopes(own.scope, granted.scope) == own.scope
        assert higher_sensitivity(own.sensitivity, granted.sensitivity) == own.sensitivity
        assert own.owner == granted.owner

    fuzz(1000, lambda draw: damaged_json(draw, LABELS), read, BadInput)
