"""A company's JWT, checked against a key set that is served on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from cacheledger.clock import now_ms
from cacheledger.core.context import Context
from cacheledger.core.policy.parser import parse_policy
from cacheledger.engine.frontend.identity import jwks
from cacheledger.engine.frontend.identity.company_jwt import read_jwt
from cacheledger.engine.frontend.request_processor import RequestProcessor
from cacheledger.engine.settings import read_settings
from tests.support.clock import FakeClock
from tests.support.servers import wait_until

KEYS = {
    "rsa": ("RS256", rsa.generate_private_key(65537, 2048)),
    "ec": ("ES256", ec.generate_private_key(ec.SECP256R1())),
}
POLICY = """
effective = 2020-01-01
entities = {{ bank = {{}}, insurer = {{}} }}
[issuers.company]
issuer = "https://id.example"
audience = "llm"
jwks_url = "{url}"
claims = {{ entity = ["org.groups"], conversation = ["sid"] }}
teams = {{ lending = {{ entity = "bank", project = "loans" }}, claims = {{ entity = "insurer" }} }}
"""
ANA = Context("bank", "loans", "ana")


def token(key_id="rsa", signer=None, **changes):
    claims = {
        "iss": "https://id.example",
        "aud": "llm",
        "exp": now_ms() // 1000 + 7 * 86_400,
        "sub": "ana",
        "org": {"groups": ["staff", "lending"]},
    }
    given = {name: value for name, value in (claims | changes).items() if value is not None}
    algorithm, key = signer or KEYS[key_id]
    return jwt.encode(given, key, algorithm, {"kid": key_id})


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        self.status, self.fetches, issuer = 200, 0, self
        self.publish("rsa")

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.fetches += 1
                self.send_response(issuer.status)
                self.send_header("Location", "/moved")
                self.end_headers()
                self.wfile.write(issuer.body)

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/keys"
        self.policy = POLICY.format(url=self.url)

    def publish(self, *key_ids):
        keys = [
            jwt.get_algorithm_by_name(KEYS[each][0]).to_jwk(KEYS[each][1].public_key(), as_dict=True)
            | {"kid": each}
            for each in key_ids
        ]
        self.body = json.dumps({"keys": keys}).encode()


@pytest.fixture
def issuer():
    with Issuer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class Verifier:
    """The key cache with its thread stopped, so that the test says when time passes."""

    def __init__(self, issuer):
        self.clock, self.issuers = FakeClock(), parse_policy(issuer.policy)[0].issuers.values()
        self.cache = jwks.JwksCache(self.clock)
        self.cache.follow([issuer.url])
        self.cache.close()
        self.after(jwks.REFRESH_S)

    def after(self, seconds):
        self.clock.advance(seconds)
        self.cache.refresh()

    def read(self, sent):
        return read_jwt(sent, self.issuers, self.cache, now_ms())


@pytest.fixture
def verifier(issuer):
    return Verifier(issuer)


def test_an_engine_fetches_the_keys_before_the_first_request(issuer, home, monkeypatch):
    home.make()
    (home.folder / "policy.toml").write_text(issuer.policy)
    monkeypatch.setenv("CACHELEDGER_HOME", str(home.folder))
    monkeypatch.setenv("CACHELEDGER_ENGINE", "dubai")
    processor = RequestProcessor(read_settings())
    monkeypatch.setattr(processor._receiver, "start", lambda: None)
    processor.start(None)
    cache = processor.annotator.identifier.jwks
    wait_until(lambda: cache.find(issuer.url, "rsa"), "the keys", 10)
    cache.close()
    headers = {"authorization": f"Bearer {token(sid='c-1')}"}
    call = processor.annotator.read_call(None, headers, {"user": "ben"}, now_ms() * 1000)
    assert (call.identity.context, call.identity.status) == (Context("bank", "loans", "ana", "c-1"), "jwt")


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"iss": "https://other.example"}, "invalid"),
        ({"aud": "payroll"}, "invalid"),
        ({"aud": None}, "invalid"),
        ({"exp": None}, "invalid"),
        ({"exp": "never"}, "invalid"),
        ({"exp": 1}, "expired"),
        ({"nbf": 2**40}, "expired"),
        ({"org": {"groups": ["staff"]}}, "unmapped"),
        ({"org": {"groups": ["lending", "claims"]}}, "unmapped"),
        ({"signer": KEYS["ec"]}, "invalid"),
        ({"signer": ("none", None)}, "invalid"),
        ({"signer": ("HS256", "s" * 32)}, "invalid"),
        ({"padding": "x" * 20_000}, "invalid"),
    ],
)
def test_a_token_that_fails_any_check_is_nobody(verifier, changes, status):
    assert verifier.read(token()).context == ANA
    found = verifier.read(token(**changes))
    assert (found.context, found.status) == (None, status)


def test_a_new_key_is_fetched_soon_and_a_withdrawn_one_ends(issuer, verifier):
    issuer.publish("ec")
    fetches = issuer.fetches
    for _ in range(20):
        assert verifier.read(token("ec")).context is None
        verifier.after(jwks.RETRY_S / 100)
    assert issuer.fetches == fetches
    verifier.after(jwks.RETRY_S)
    assert (verifier.read(token("ec")).context, verifier.read(token("rsa")).context) == (ANA, None)


@pytest.mark.parametrize(
    ("status", "body"), [(503, b""), (302, b""), (200, b"<html>"), (200, b" " * (jwks.MAX_JWKS_BYTES + 1))]
)
def test_the_last_keys_outlast_an_issuers_outage_by_a_day(issuer, verifier, status, body, caplog):
    issuer.status, issuer.body, fetches = status, body, issuer.fetches
    verifier.after(jwks.KEEP_S - 1)
    assert (verifier.read(token()).context, issuer.fetches) == (ANA, fetches + 1)
    assert "cannot fetch the keys" in caplog.text
    verifier.after(jwks.RETRY_S)
    assert verifier.read(token()).context is None
