import pytest

from cacheledger import Application, Context, Label
from cacheledger.clock import now_ms
from cacheledger.core.context import MAX_HEADER_BYTES
from cacheledger.core.router_headers import CONTEXT_ALIAS, ROUTING_KEY_HEADER, resolve_aliases
from cacheledger.engine.frontend.annotator import Annotator
from cacheledger.engine.settings import read_settings


@pytest.fixture
def app(home):
    home.make()
    home.application_keys()
    return Application(home=home.folder)


@pytest.fixture
def read(home, app, monkeypatch):
    monkeypatch.setenv("CACHELEDGER_HOME", str(home.folder))
    monkeypatch.setenv("CACHELEDGER_ENGINE", "dubai")
    monkeypatch.setenv("CACHELEDGER_TRUSTED_GATEWAY", "1")
    annotator = Annotator(read_settings(), None)
    return lambda headers: annotator.read_call("/generate", headers, {}, now_ms() * 1000)


def past_a_router(headers):
    return {name: value for name, value in headers.items() if name.lower().startswith("x-request-id")}


def test_a_context_and_labels_are_read_from_their_aliases(app, read):
    context = Context("bank", user="u-1", labels=(Label(message=0, scope="public"),))
    call = read(past_a_router(app.sign(context) | {"X-Request-Id-Cache-Labels": '[{"scope": "none"}]'}))
    assert (call.identity.context, call.labels) == (context, (Label(scope="none"),))


def test_the_header_that_a_gateway_set_wins_over_its_callers_alias(app, read):
    call = read(past_a_router(app.sign(Context("insurer"))) | {"X-Cache-Context": '{"entity": "bank"}'})
    assert call.identity.context == Context("bank")


def test_an_unsigned_alias_is_invalid_even_behind_a_trusted_gateway(read):
    call = read({CONTEXT_ALIAS: ' {"entity": "bank"}'})
    assert (call.identity.context, call.identity.status) == (None, "invalid")
    assert "only a signed context" in call.header_error


def test_a_gateways_own_headers_have_no_alias():
    assert "x-tenant-id" not in resolve_aliases(
        {"X-Request-Id-X-Tenant-Id": "a", "X-Request-Id-Tenant-Id": "a"}
    )


def test_a_long_context_is_sent_once_and_a_router_cannot_lose_it_silently(app, read):
    context = Context("bank", labels=(Label(document="d" * 256),) * 120)
    headers = app.sign(context)
    assert MAX_HEADER_BYTES / 2 < sum(map(len, headers.values())) < MAX_HEADER_BYTES
    assert read(headers).identity.context == context
    assert f"send it as {CONTEXT_ALIAS} alone" in read(past_a_router(headers)).header_error
    assert read({CONTEXT_ALIAS: headers["X-Cache-Context"]}).identity.context == context


def test_the_routing_key_follows_the_conversation_and_hides_its_id(app):
    def key(entity, conversation, **more):
        return app.sign(Context(entity, conversation=conversation, **more))[ROUTING_KEY_HEADER]

    assert key("bank", "case-7", turn="1") == key("bank", "case-7", turn="2")
    assert len({key("bank", "case-7"), key("bank", "case-8"), key("insurer", "case-7")}) == 3
    assert len(bytes.fromhex(key("bank", "case-7"))) == 16
    assert ROUTING_KEY_HEADER not in app.sign(Context("bank"))


@pytest.mark.parametrize(
    ("headers", "ids"),
    [
        ({"x-request-id": " a ", "x-litellm-call-id": "b"}, ("a", "b")),
        ({"x-request-id": "a", "x-request-id-litellm-call-id": "a"}, ("a",)),
        ({"x-request-id": "a" * 300}, ("a" * 256,)),
        ({"x-request-id": "", "x-litellm-call-id": "a\x85b"}, ()),
    ],
)
def test_only_header_ids_that_an_event_can_hold_are_kept(read, headers, ids):
    assert read(headers).header_ids == ids
