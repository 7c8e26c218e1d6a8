"""What every request meets: the guards of a server with no login, the limits, and problem details."""

import gzip
import logging

import pytest

from cacheledger.core.errors import Unavailable
from cacheledger_app.api.bodies import MAX_BODY_BYTES, MAX_JSON_DEPTH
from cacheledger_app.api.routes import reports
from ledger.ledger import Ledger
from tests.support.api import answer_of, api_client, bearer, new_token, problem_of
from tests.support.clock import FakeClock
from tests.support.command import run

JSON = {"Content-Type": "application/json"}
FLUSH = b'{"everything": true, "reason": "why"}'


def test_with_no_login_it_listens_on_loopback_only(home):
    assert "loopback only" in run(home, "api", "--address", "0.0.0.0", status=2).stderr
    assert not home.folder.exists()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (JSON | {"Host": "pages.example:8600"}, 403),
        (JSON | {"Origin": "https://pages.example"}, 403),
        (JSON | {"Origin": "null"}, 403),
        (JSON | {"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({}, 415),
    ],
)
def test_a_web_page_cannot_drive_a_server_with_no_login(ledger, headers, status):
    client = api_client(ledger)
    problem_of(client.post("/v1/flushes", content=FLUSH, headers=headers), status)
    assert ledger.sizes() == {}
    answer_of(client.post("/v1/flushes", content=FLUSH, headers=JSON | {"Host": "localhost:8600"}))


def test_with_no_login_an_action_needs_an_author_and_a_bad_token_is_still_refused(ledger):
    client = api_client(ledger)
    refused = client.post("/v1/flushes", content=FLUSH, headers=JSON | {"Cacheledger-Author": ""})
    assert "author" in problem_of(refused, 422)["detail"]
    problem_of(client.get("/v1/caller", headers=bearer("clt_unknown")), 401)


def test_only_health_and_the_openapi_document_are_open_to_a_caller_with_no_token(ledger):
    client = api_client(ledger, new_token(ledger))
    problem_of(client.get("/docs"), 404)
    del client.headers["Authorization"]
    assert [client.get(path).status_code for path in ("/healthz", "/readyz", "/v1/openapi.json")] == [200] * 3
    refused = client.get("/v1/caller")
    assert problem_of(refused, 401) and refused.headers["WWW-Authenticate"] == "Bearer"


def test_each_kind_of_bad_request_gets_problem_details(ledger):
    client = api_client(ledger)

    def post(content, **headers):
        return client.post("/v1/reports/summary", content=content, headers=JSON | headers)

    problem_of(client.get("/v1/nothing"), 404)
    assert problem_of(wrong := client.get("/v1/flushes"), 405) and wrong.headers["Allow"] == "POST"
    assert "body.entity" in problem_of(post(b'{"entity": "alpha"}'), 400)["detail"]
    assert problem_of(post(b'{"month": "soon"}'), 422)["code"] == "refused"
    problem_of(client.post("/v1/reports/summary?month=2026-03", json={}), 400)
    for malformed in (b"{", b"\xff", b'{"month": "\\ud800"}', b'{"month": "\\u0000"}', b"[" * 100_000):
        problem_of(post(malformed), 400)
    for depth, is_too_deep in ((MAX_JSON_DEPTH, False), (MAX_JSON_DEPTH + 1, True)):
        assert ("nested" in problem_of(post(b"[" * depth + b"]" * depth), 400)["detail"]) == is_too_deep
    largest, packed = b"{}".ljust(MAX_BODY_BYTES), {"Content-Encoding": "gzip"}
    answer_of(post(gzip.compress(largest, 1), **packed))
    problem_of(post(largest + b" "), 413)
    problem_of(post(iter([largest, b" "])), 413)
    problem_of(post(gzip.compress(largest + b" ", 1), **packed), 413)
    problem_of(post(gzip.compress(b"{}")[:-4], **packed), 400)
    problem_of(post(b"{}", **{"Content-Encoding": "br"}), 415)


@pytest.mark.parametrize(("kind", "status"), [(KeyError, 500), (Unavailable, 503)])
def test_a_failure_tells_the_caller_nothing_of_the_server(ledger, monkeypatch, caplog, kind, status):
    def fail(*_, **arguments):
        raise kind(arguments["person"] if kind is KeyError else "the database on db-7 is down")

    monkeypatch.setattr(reports, "run_report", fail)
    with caplog.at_level(logging.INFO):
        response = api_client(ledger).post("/v1/reports/extract", json={"entity": "alpha", "person": "noor"})
    assert problem_of(response, status) and "db-7" not in response.text
    assert f"POST report_extract: {status}" in caplog.text and "noor" not in caplog.text + response.text
    assert ("KeyError" if kind is KeyError else "db-7") in caplog.text


def test_each_caller_has_a_rate_of_their_own_and_so_do_refused_tokens(home):
    with Ledger(home, clock := FakeClock()) as ledger:
        client = api_client(ledger, new_token(ledger), per_minute=2)
        for token, status in ((new_token(ledger), 200), ("clt_unknown", 401), (new_token(ledger), 200)):
            answers = [client.get("/v1/caller", headers=bearer(token)) for _ in range(3)]
            assert [each.status_code for each in answers] == [status, status, 429]
        assert problem_of(answers[-1], 429) and answers[-1].headers["Retry-After"] == "30"
        clock.advance(30)
        assert [client.get("/v1/caller", headers=bearer(token)).status_code for _ in range(2)] == [200, 429]
