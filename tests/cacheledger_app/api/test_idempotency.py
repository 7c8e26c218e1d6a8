"""An action that is repeated with its Idempotency-Key happens once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from cacheledger.core.errors import Unavailable
from ledger.ledger import Ledger
from ledger.services.controls import purges
from ledger.services.privacy.actions import HoldPlaced
from ledger.store import tables
from tests.support.api import answer_of, api_client, bearer, new_token, problem_of
from tests.support.clock import FakeClock
from tests.support.events import POLICY

KEY = {"Idempotency-Key": "0d6f3c1e-7b1a-4d7e-9a52-1f0c2b3a4d5e"}
HOLD = {"entity": "alpha", "person": "noor", "reason": "a claim"}
FLUSH = {"everything": True, "reason": "why"}


def test_a_repeat_gets_the_first_answer_for_a_day_and_only_for_the_same_caller_and_request(home):
    with Ledger(home, clock := FakeClock()) as ledger:
        ledger.apply_policy(POLICY, "policy", "ann")
        client = api_client(ledger, new_token(ledger))
        first, again = (client.post("/v1/holds", json=HOLD, headers=KEY) for _ in range(2))
        assert answer_of(first) == answer_of(again) and len(ledger.admin_actions(HoldPlaced)) == 1
        assert [each.headers.get("Idempotent-Replayed") for each in (first, again)] == [None, "true"]
        for path, body in (("/v1/holds", HOLD | {"reason": "another"}), ("/v1/purges", HOLD)):
            assert (
                problem_of(client.post(path, json=body, headers=KEY), 422)["code"] == "idempotency-key-reused"
            )
        answer_of(client.post("/v1/holds", json=HOLD, headers=KEY | bearer(new_token(ledger))))
        clock.advance(86_400)
        answer_of(client.post("/v1/holds", json=HOLD, headers=KEY))
        problem_of(client.post("/v1/holds", json=HOLD, headers={"Idempotency-Key": "short"}), 400)
        assert len(ledger.admin_actions(HoldPlaced)) == 3


def test_a_refused_request_does_not_use_up_its_key(ledger):
    client = api_client(ledger)
    problem_of(client.post("/v1/flushes", json={"reason": "why"}, headers=KEY), 422)
    problem_of(client.post("/v1/flushes", json={}, headers=KEY), 400)
    answer_of(client.post("/v1/flushes", json=FLUSH, headers=KEY))


def test_a_repeat_that_reaches_another_server_while_the_first_runs_is_refused(each_ledger, monkeypatch):
    flush, running, go_on = purges.flush_cache, threading.Event(), threading.Event()

    def slow(*arguments, **keywords):
        running.set()
        assert go_on.wait(30)
        return flush(*arguments, **keywords)

    monkeypatch.setattr(purges, "flush_cache", slow)
    other = api_client(each_ledger)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(api_client(each_ledger).post, "/v1/flushes", json=FLUSH, headers=KEY)
        assert running.wait(30)
        refused = other.post("/v1/flushes", json=FLUSH, headers=KEY)
        go_on.set()
    assert problem_of(refused, 409)["code"] == "idempotency-key-in-use"
    assert answer_of(other.post("/v1/flushes", json=FLUSH, headers=KEY)) == answer_of(first.result())


@pytest.mark.parametrize(("was_recorded", "status"), [(False, 200), (True, 409)])
def test_after_an_outage_it_acts_again_only_if_nothing_was_recorded(
    ledger, monkeypatch, was_recorded, status
):
    flush, client = purges.flush_cache, api_client(ledger)

    def fail(*arguments, **keywords):
        if was_recorded:
            flush(*arguments, **keywords)
        raise Unavailable("the connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(purges, "flush_cache", fail)
        problem_of(client.post("/v1/flushes", json=FLUSH, headers=KEY), 503)
    assert client.post("/v1/flushes", json=FLUSH, headers=KEY).status_code == status


def test_a_secret_is_given_once_and_nothing_readable_is_stored(ledger):
    client, body = api_client(ledger), {"entity": "alpha"}
    first, again = (answer_of(client.post("/v1/api-keys", json=body, headers=KEY)) for _ in range(2))
    assert first["secret"].startswith("clk_") and again == first | {"secret": None}
    with ledger.database.reading() as connection:
        [row] = connection.execute(select(tables.idempotency_keys))
    assert "alpha" in first["warning"] and row.response
    assert not any(each in str(row) for each in ("alpha", first["secret"], *KEY.values()))
