"""A gateway signs contexts with names from `cacheledger` alone, on a host that has only a key file."""

import pytest

from cacheledger import Application, BadInput, Context, Label
from cacheledger.clock import now_ms
from cacheledger.core.context import ContextResult, read_context
from tests.support.command import run


@pytest.fixture
def gateway(home, tmp_path):
    run(home, "keys", "application", "--out", tmp_path / "app.json")
    return Application(keys=tmp_path / "app.json", home=tmp_path / "elsewhere")


def test_an_engine_accepts_the_signed_context_for_fifteen_minutes(gateway, home, tmp_path):
    context = Context("bank", project="claims", user="u-1", labels=(Label(message=0, scope="public"),))
    headers = gateway.sign(context)
    assert list(headers) == ["X-Cache-Context", "X-Request-Id-Cache-Context"]
    token, verifiers = headers["X-Cache-Context"], home.engine_keys("dubai").context_verifiers
    assert read_context(token, verifiers, now_ms() + 14 * 60_000) == ContextResult(context, "signed")
    assert read_context(token, verifiers, now_ms() + 16 * 60_000).status == "expired"
    assert not (tmp_path / "elsewhere").exists()


def test_a_context_that_no_engine_could_read_is_not_signed(gateway):
    for context, cause in (
        (Context(""), "entity"),
        (Context("bank", labels=(Label(scope="everyone"),)), "everyone"),
        (Context("bank", labels=(Label(document="d" * 256),) * 200), "bytes once signed"),
    ):
        with pytest.raises(BadInput, match=cause):
            gateway.sign(context)
