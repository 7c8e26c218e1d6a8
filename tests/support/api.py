"""Calls the HTTP API in this process."""

from functools import partial

import schemathesis
from starlette.testclient import TestClient

from cacheledger_app.api.app import build_app
from cacheledger_app.api.authentication import AUTHOR_HEADER, Authenticator
from ledger.access import RIGHTS, administrator
from ledger.services.api_tokens import TokenRequest, issue_token

UNLIMITED = 10**9
FILE = {"Content-Type": "application/octet-stream"}
_documents = []


def api_client(ledger, token=None, *, authenticator=None, per_minute=UNLIMITED):
    """With a token, the API requires one. With none, it has no login, and the author is ana.

    Schemathesis checks each successful answer against the OpenAPI document. Its own requests seldom hold the
    ids and files that an action needs to succeed.
    """
    authenticator = authenticator or Authenticator(ledger, None, require_token=token is not None)
    headers = bearer(token) if token else {AUTHOR_HEADER: "ana"}
    app = build_app(ledger, authenticator, per_minute)
    client = TestClient(app, "http://127.0.0.1:8600", headers=headers)
    client.event_hooks["response"].append(partial(_check_against_document, app))
    return client


def _check_against_document(app, response):
    if not _documents:  # It is slow to make, and the same for every app.
        _documents.append(schemathesis.openapi.from_dict(app.openapi()))
    request = response.request
    operation = _documents[0].find_operation_by_path(request.method, request.url.path)
    if operation and response.is_success:
        response.read()
        operation.validate_response(response)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def new_token(ledger, rights=RIGHTS, entities=None, issuer="ann"):
    return issue_token(ledger, administrator(issuer), TokenRequest("test", tuple(rights), entities)).secret


def answer_of(response):
    assert response.status_code == 200, response.text
    return response.json()


def problem_of(response, status):
    """Checks that it is RFC 9457 problem details, and returns them."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == status and problem["title"] and problem["detail"]
    return problem


def operations(document):
    """Each operation of an OpenAPI document, by its method and path."""
    return {
        f"{method.upper()} {path}": operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
