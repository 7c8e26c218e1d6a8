"""Who an engine takes a caller for, from keys that the ledger issued and headers as gateways send them."""

import base64
import json
import re

import pytest
from starlette.datastructures import Headers

from cacheledger.clock import now_ms
from cacheledger.core.context import Context, read_context, sign_context
from cacheledger.core.errors import BadInput
from cacheledger.core.policy.parser import parse_policy
from cacheledger.engine.frontend.identity.identifier import CallerIdentifier
from cacheledger.engine.settings import read_settings
from ledger.services.api_keys import create_api_key, revoke_api_key
from tests.support.controls import ANA, active_controls
from tests.support.manual import blocks

POLICY = """
effective = 2020-01-01
entities = { bank = {}, insurer = {} }
[gateways.litellm]
preset = "litellm"
[gateways.mapped]
preset = "litellm"
headers = { entity = ["x-request-id-litellm-team-id", "x-request-id-litellm-team-alias"] }
teams = { "Zürich" = { entity = "insurer", project = "claims" } }
[gateways.chat]
preset = "open-webui"
entity = "bank"
project = "chat"
[gateways.envoy]
preset = "envoy-ai-gateway"
headers = { project = ["X-App"] }
"""
TEAM, ALIAS, USER = (f"x-request-id-litellm-{name}" for name in ("team-id", "team-alias", "user"))


class Engine:
    def __init__(self, ledger):
        self.ledger, self.identifier = ledger, CallerIdentifier(read_settings())

    def key(self, **owner):
        return create_api_key(self.ledger, ANA, **owner).key

    def identify(self, key=None, headers=(), **body):
        pairs = [*([("authorization", f"Bearer {key}")] if key else []), *headers]
        sent = Headers(raw=[(name.lower().encode(), value.encode()) for name, value in pairs])
        policy, controls = parse_policy(POLICY)[0], active_controls(self.ledger)
        return self.identifier.identify(sent, body, policy, controls, now_ms())


@pytest.fixture
def engine(ledger, monkeypatch):
    monkeypatch.setenv("CACHELEDGER_HOME", str(ledger.home.folder))
    monkeypatch.setenv("CACHELEDGER_ENGINE", "dubai")
    return Engine(ledger)


@pytest.mark.parametrize(
    "headers",
    [
        {"Authorization": "Bearer KEY"},
        {"Authorization": "bearer  KEY "},
        {"x-api-key": "KEY"},
        {"X-Request-Id-Api-Key": "KEY"},
        {"Authorization": "Bearer the-engines-own-key", "x-api-key": "KEY"},
        {"Authorization": "Bearer KEY", "x-api-key": "KEY"},
    ],
)
def test_a_key_names_its_entity_and_project(engine, headers):
    key = engine.key(entity="bank", project="loans")
    found = engine.identify(headers=[(name, value.replace("KEY", key)) for name, value in headers.items()])
    assert (found.context, found.status) == (Context("bank", "loans"), "api_key")


def test_an_unknown_or_revoked_key_is_nobody_whatever_else_the_request_says(engine):
    key, other = engine.key(entity="bank"), engine.key(entity="insurer")
    revoke_api_key(engine.ledger, ANA, key, "It leaked.")
    for sent in (key, other[:-1], other + "0", "clk_é"):
        found = engine.identify(sent, [(TEAM, "insurer")], user="ana")
        assert (found.context, found.status) == (None, "unknown_key")
    assert engine.identify(key, [("x-api-key", other)]).context is None
    assert engine.identify(other).context == Context("insurer")


def test_a_context_that_fails_does_not_give_way_to_a_key(engine):
    expired = sign_context(Context("insurer"), engine.ledger.home.key("context"), 0)
    found = engine.identify(engine.key(entity="bank"), [("X-Cache-Context", expired)])
    assert (found.context, found.status) == (None, "expired")


@pytest.mark.parametrize(
    ("body", "user", "conversation"),
    [
        ({"user": "ana"}, "ana", None),
        ({"user": "ana", "safety_identifier": "ben"}, "ben", None),
        ({"metadata": {"user_id": 17}, "prompt_cache_key": "c-1"}, "17", "c-1"),
        ({"user": " ", "metadata": ["user_id"], "prompt_cache_key": True, "entity": "insurer"}, None, None),
        ({"user": "\ud800"}, None, None),
    ],
)
def test_the_body_names_a_user_or_conversation_within_the_keys_entity(engine, body, user, conversation):
    assert engine.identify(engine.key(entity="bank"), **body).context == Context(
        "bank", user=user, conversation=conversation
    )
    assert engine.identify(**body).context is None


def test_long_ids_stay_apart(engine):
    key = engine.key(entity="bank")
    first, second = (engine.identify(key, user="u" * 5000 + end).context.user for end in "ab")
    assert first != second
    assert len(first) <= 256


@pytest.mark.parametrize(
    ("gateway", "headers", "caller"),
    [
        ("litellm", {TEAM: "bank", USER: "ana"}, Context("bank", user="ana")),
        ("mapped", {ALIAS: "Zürich"}, Context("insurer", "claims")),
        ("mapped", {TEAM: "7f3a", ALIAS: "Zürich"}, None),
        ("litellm", {"x-litellm-user_api_key_team_id": "bank", ALIAS: "bank"}, None),
        ("mapped", {TEAM: "bank"}, None),
        ("litellm", {}, None),
        (
            "chat",
            {"X-OpenWebUI-User-Id": "ana", "X-OpenWebUI-Chat-Id": "c-1", TEAM: "insurer"},
            Context("bank", "chat", "ana", "c-1"),
        ),
        (
            "envoy",
            {"x-tenant-id": "bank", "x-app": "loans", "x-user-id": "ana", "agent-session-id": "c-1"},
            Context("bank", "loans", "ana", "c-1"),
        ),
        ("unlisted", {TEAM: "bank"}, None),
    ],
)
def test_a_gateways_headers_name_the_caller(engine, gateway, headers, caller):
    found = engine.identify(engine.key(gateway=gateway), headers.items())
    assert (found.context, found.status) == (caller, "gateway" if caller else "unmapped")


def test_a_gateways_headers_count_only_with_its_key(engine):
    engine.key(gateway="litellm")
    forged = [(TEAM, "insurer"), (USER, "ben")]
    assert engine.identify(headers=forged).context is None
    assert engine.identify("sk-anything", forged).context is None
    assert engine.identify(engine.key(entity="bank"), forged).context == Context("bank")


def test_a_header_that_the_caller_sent_beside_the_gateways_is_nobody(engine):
    found = engine.identify(engine.key(gateway="litellm"), [(TEAM, "insurer"), (TEAM, "bank")])
    assert found.context is None
    assert f"{TEAM} twice" in found.problem


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('[gateways.g]\npreset = "open-webui"', "gateways.g: nothing names the entity"),
        ('[gateways.g]\nentity = "nobody"', "gateways.g.entity"),
        ('[gateways.g]\nheaders = { entity = ["x team"] }', "is not a header's name"),
        (
            '[issuers.i]\nissuer = "i"\naudience = "a"\nentity = "bank"\njwks_url = "http://id.example/keys"',
            "should be an https:// URL",
        ),
    ],
)
def test_a_mapping_that_cannot_work_is_refused(table, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        parse_policy(POLICY + table)


def test_a_token_made_as_the_manual_says_is_accepted(home):
    """It uses no JWT library and none of our code, as a program in another language would not."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    from ledger.access import SYSTEM
    from ledger.services.keys import issue_application_keys

    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    home.make()
    issue_application_keys(home, SYSTEM, home.folder / "app.json")
    key = json.loads((home.folder / "app.json").read_text())["context"]
    header, claims = (json.loads(block.text) for block in blocks("docs/identity.md", "json"))
    signed = ".".join(encoded(json.dumps(each).encode()) for each in (header | {"kid": key["name"]}, claims))
    signature = Ed25519PrivateKey.from_private_bytes(base64.b64decode(key["secret"])).sign(signed.encode())
    verifiers = {key["name"]: home.key("context").public()}
    found = read_context(f"{signed}.{encoded(signature)}", verifiers, claims["exp"] * 1000)
    assert (found.context.entity, found.context.labels[0].scope) == ("bank", "public")
