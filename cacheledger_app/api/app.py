"""Puts the routes, the gate and the OpenAPI document together."""

from asyncio import Semaphore
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import PlainTextResponse, Response

from cacheledger_app.api import problems
from cacheledger_app.api.authentication import Authenticator
from cacheledger_app.api.gate import OPENAPI_PATH, RequestGate
from cacheledger_app.api.routes import (
    cases,
    controls,
    credentials,
    evidence,
    finance,
    policy,
    privacy,
    reports,
    usage,
)
from cacheledger_app.api.routing import ServedLedger
from ledger.ledger import Ledger

_TOPICS = (reports, policy, controls, privacy, cases, credentials, finance, usage, evidence)
_PROBLEM_SCHEMA = {"$ref": "#/components/schemas/ProblemDetails"}


class _LedgerApi(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds what the gate does for every route: the bearer token, and the errors."""
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        components = document["components"]
        for unused in ("HTTPValidationError", "ValidationError"):
            del components["schemas"][unused]
        components["schemas"]["ProblemDetails"] = problems.ProblemDetails.model_json_schema()
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        components["responses"] = {
            str(status): {"description": text, "content": {problems.MEDIA_TYPE: {"schema": _PROBLEM_SCHEMA}}}
            for status, text in problems.MEANINGS.items()
        }
        errors = {status: {"$ref": f"#/components/responses/{status}"} for status in components["responses"]}
        for operation in (each for path in document["paths"].values() for each in path.values()):
            operation["responses"] |= errors
            operation["security"] = [{"token": []}]
            for parameter in operation.get("parameters", ()):  # One may be absent, but has no way to be null.
                parameter["schema"] = parameter["schema"].get("anyOf", [parameter["schema"]])[0]
        return document


def build_app(
    ledger: Ledger, authenticator: Authenticator, per_minute: int, host: str = "127.0.0.1"
) -> FastAPI:
    """`host` is the address that it listens on. `per_minute` limits each caller's requests."""
    app = _LedgerApi(
        title="cacheledger",
        summary="The ledger's reports, and the actions that its users can take.",
        version=version("cacheledger"),
        openapi_url=OPENAPI_PATH,
        docs_url=None,  # Both pages would load their scripts from another host.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys(problems.EXPECTED_ERRORS, _answer_problem),
    )
    app.state.ledger, app.state.report_slots = ledger, Semaphore(reports.MAX_RUNNING)
    for topic in _TOPICS:
        for router in topic.ROUTERS:
            app.include_router(router)
    for path, check in (("/healthz", _alive), ("/readyz", _ready)):
        app.add_api_route(path, check, response_class=PlainTextResponse, include_in_schema=False)
    hosts = ("localhost", f"[{host}]" if ":" in host else host)
    app.add_middleware(RequestGate, authenticator, hosts, per_minute, ledger.clock)
    return app


async def _answer_problem(_: Request, error: Exception) -> Response:
    return problems.problem_response(error)


async def _alive() -> str:
    return "ok\n"


def _ready(ledger: ServedLedger) -> str:
    ledger.name()  # It raises Unavailable unless the database answers.
    return "ok\n"
