import json
import random
from typing import get_args

import jwt
import pytest

from cacheledger.core.context import Context, Label, read_context, read_labels, sign_context
from cacheledger.core.errors import BadInput
from cacheledger.core.events import SegmentType
from cacheledger.core.keys import Key, pseudonym
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.scopes import SENSITIVITIES, DeclaredScope, scope_allows
from tests.support.events import POLICY, T0

KEY = Key("k", bytes(32))
VERIFIERS = {"k": KEY.public()}
CONTEXT = Context("alpha", "support", "user-1", "chat-1")
PUBLIC_SYSTEM = '[segments.system]\nscope = "public"\n'


def label(*spans, extra=PUBLIC_SYSTEM, context=CONTEXT):
    return label_prompt(parse_policy(POLICY + extra)[0], context, spans, KEY)


def test_scope_narrows_and_sensitivity_rises_along_the_prompt():
    document = Span("document", [Label(scope="project", sensitivity="personal", ttl_s=60)])
    result = label(Span("system"), document, Span("user"), Span("system"))
    assert [(each.scope, each.sensitivity, each.ttl_s) for each in (*result.segments, result.output)] == [
        ("public", "public", None),
        ("project", "personal", 60),
        *[("project+user", "personal", 60)] * 3,
    ]


def test_nothing_but_the_template_is_public_unless_granted():
    result = label(Span("template"), Span("system"), extra="")
    assert [each.scope for each in result.segments] == ["public", "entity"]
    assert label(Span("system", [Label(scope="public")]), extra="").segments[0].public


def test_a_project_may_have_rules_of_its_own():
    policy = parse_policy(
        'effective = 2026-01-01\n[entities.alpha.projects.support.segments.system]\nscope = "public"'
    )[0]
    scopes = [
        label_prompt(policy, Context("alpha", p), [Span("system")], KEY).segments[0].scope
        for p in ("support", "hr")
    ]
    assert scopes == ["public", "entity"]


def test_a_secret_has_no_scope_and_sensitive_data_is_never_public():
    assert label(Span("system", [Label(sensitivity="secret")])).segments[0].scope == "none"
    assert (
        label(Span("system", [Label(scope="public", sensitivity="personal")])).segments[0].scope == "entity"
    )


def test_no_label_of_the_callers_own_widens_anything():
    chance = random.Random(7)
    for _ in range(500):
        kind = chance.choice(get_args(SegmentType))
        own_label = Label(
            type=chance.choice([None, *get_args(SegmentType)]),
            scope=chance.choice([None, *get_args(DeclaredScope)]),
            sensitivity=chance.choice([None, *SENSITIVITIES]),
            owner=chance.choice([None, "beta"]),
        )
        plain, asked = (label(span).segments[0] for span in (Span(kind), Span(kind, unsigned=[own_label])))
        assert scope_allows(plain.scope, asked.scope)
        assert SENSITIVITIES.index(asked.sensitivity) >= SENSITIVITIES.index(plain.sensitivity)
        assert asked.owner == "alpha"


def test_an_attempt_to_widen_is_reported_and_narrowing_is_not():
    assert label(Span("user", unsigned=[Label(scope="public")])).widening_refused
    assert not label(Span("user", unsigned=[Label(scope="turn", sensitivity="personal")])).widening_refused


def test_no_external_id_survives_labelling():
    result = label(Span("document", [Label(document="file-9", version="rev-3", subjects=("user-2",))]))
    assert not [each for each in ("user-1", "user-2", "chat-1", "file-9", "rev-3") if each in repr(result)]
    assert result.segments[0].subjects == (pseudonym(KEY, "person", "alpha", "user-2"),)


def test_ids_that_join_to_the_same_text_stay_apart():
    assert pseudonym(KEY, "person", "ab", "c") != pseudonym(KEY, "person", "a", "bc")


def test_only_a_fresh_token_signed_by_a_known_key_gives_a_context():
    token = sign_context(CONTEXT, KEY, T0 + 60_000)
    claims = {"entity": "alpha", "aud": "cacheledger", "exp": T0 // 1000 + 60}
    assert read_context(token, VERIFIERS, T0)[:2] == (CONTEXT, "signed")
    assert read_context(token, VERIFIERS, T0 + 91_000)[:2] == (None, "expired")
    assert read_context(None, VERIFIERS, T0)[:2] == (None, "missing")
    for bad in (
        sign_context(CONTEXT, Key("k", bytes([1] * 32)), T0 + 60_000),
        sign_context(CONTEXT, Key("other", bytes(32)), T0 + 60_000),
        jwt.encode(claims, None, algorithm="none", headers={"kid": "k"}),
        jwt.encode({**claims, "aud": "mail"}, KEY.signer(), algorithm="EdDSA", headers={"kid": "k"}),
        jwt.encode(
            {"entity": "alpha", "aud": "cacheledger"}, KEY.signer(), algorithm="EdDSA", headers={"kid": "k"}
        ),
        '{"entity": "alpha"}',
        "not a token",
    ):
        assert read_context(bad, VERIFIERS, T0)[:2] == (None, "invalid")


def test_a_declared_gateway_needs_no_signature():
    assert read_context('{"entity": "alpha"}', {}, T0, trusted_gateway=True)[:2] == (
        Context("alpha"),
        "gateway",
    )


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (json.dumps([{}] * 257), "the limit is 256"),
        ("x" * 50_000, "the limit is 49152"),
        ('[{"scop": 1}]', "scop"),
    ],
    ids=["many", "long", "misspelt"],
)
def test_labels_past_a_limit_or_misspelt_are_refused_by_name(header, cause):
    with pytest.raises(BadInput, match=cause):
        read_labels(header)


@pytest.mark.parametrize("scope", ["conversation", "project"])
def test_users_who_choose_one_conversation_id_share_no_conversation_even_as_the_nearest_id(scope):
    rules = f'[segments.system]\nscope = "{scope}"\n[enforcement]\nmissing_id = "nearest"\n'
    policy, context = parse_policy(POLICY + rules)[0], Context("alpha", None, "user-1", "chat-1")
    labelled = label_prompt(policy, context, [Span("system")], KEY, per_user_conversations=True)
    assert labelled.segments[0].scope == "user+conversation"
