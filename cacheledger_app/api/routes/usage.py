"""Hosted providers' usage: whole files, single records and OpenTelemetry spans."""

from datetime import datetime
from typing import Annotated

import msgspec
from fastapi import Query, Request, Response
from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field

from cacheledger.core.times import parse_instant
from cacheledger_app.api.bodies import JSON, media_type
from cacheledger_app.api.routes.finance import QueryText
from cacheledger_app.api.routing import (
    CallingPrincipal,
    PathName,
    ReasonBody,
    Recorded,
    RequestBody,
    ServedLedger,
    ShortText,
    action_router,
    binary_content,
    query_router,
)
from cacheledger_app.api.uploads import FILE_BODY, FileName, RawBody
from ingest.importers.uploads import saved_uploads
from ingest.importers.usage import inbox
from ingest.importers.usage.formats import FORMATS
from ingest.importers.usage.importer import import_usage
from ingest.importers.usage.posted_spans import (
    PostedRequest,
    spans_of_json,
    spans_of_protobuf,
    spans_of_requests,
)
from ledger.services import imports

MAX_RECORDS = 10_000
_PROTOBUF = "application/x-protobuf"
_SPANS = {"content": {JSON: {"schema": {"type": "object"}}, **binary_content(_PROTOBUF)["content"]}}

ROUTERS = actions, queries = action_router("usage"), query_router("usage")

TokenCount = Annotated[int, Field(ge=0, lt=2**32)]


class UsageRecordBody(RequestBody):
    """One request to a hosted provider."""

    id: ShortText = Field(description="The response's id. A repeat of it counts once.")
    timestamp: Annotated[
        AwareDatetime,
        BeforeValidator(lambda sent: datetime.fromisoformat(sent.upper()) if isinstance(sent, str) else sent),
    ]
    provider: ShortText
    model: ShortText
    input_tokens: TokenCount = Field(description="It includes the cached and the written tokens.")
    output_tokens: TokenCount
    cached_tokens: TokenCount | None = None
    cache_write_tokens: TokenCount | None = None
    entity: ShortText | None = None
    project: ShortText | None = None
    service_tier: ShortText | None = None


class UsageBody(RequestBody):
    records: list[UsageRecordBody] = Field(min_length=1, max_length=MAX_RECORDS)


class MoveBody(ReasonBody):
    entity: ShortText = Field(description="The entity that should pay.")
    project: ShortText | None = None
    from_entity: ShortText | None = Field(None, description="Move only what this entity has now.")
    from_project: ShortText | None = None
    unowned: bool = Field(False, description="Move only what has no owner.")


class ImportSummary(BaseModel):
    """It has further keys too, such as the import's cost and its warnings."""

    model_config = ConfigDict(extra="allow")

    added: int
    repeats: int
    warnings: list[str]


class QueuedUsage(BaseModel):
    queued: int = Field(description="The records that wait for the next import, which drops any repeats.")


class InboxImport(BaseModel):
    added: int
    repeats: int
    skipped: int = Field(description="Records with no tokens, or for what your own engines serve and report.")
    refused_posts: int = Field(description="Posts that could not be imported. The server's log says why.")


class FormerOwner(BaseModel):
    entity: str | None
    project: str | None


class MovedUsage(BaseModel):
    moved_from: list[FormerOwner]


@actions.post("/imports", openapi_extra=FILE_BODY)
def import_usage_file(
    ledger: ServedLedger,
    principal: CallingPrincipal,
    content: RawBody,
    format: Annotated[str, Query(pattern=f"^({'|'.join(FORMATS)})$", description="Who wrote the file.")],
    name: FileName = "upload",
    provider: QueryText = None,
    date: QueryText = None,
    dry_run: bool = False,
) -> ImportSummary:
    """Import a file of responses, logs or spans, or a usage export, at once. Each file is an import."""
    undated_at = None if date is None else parse_instant(date)
    with saved_uploads([(name, content)]) as [path]:
        result = import_usage(ledger, principal, path, format, provider, undated_at, dry_run=dry_run)
    return ImportSummary(**msgspec.to_builtins(result))


@actions.post("/imports/{import_id}/void")
def void_import(
    ledger: ServedLedger, principal: CallingPrincipal, import_id: PathName, body: ReasonBody
) -> Recorded:
    """Take an import out of all usage and cost. Its files can then be imported again."""
    return Recorded(entry=imports.void_import(ledger, principal, import_id, body.reason))


@actions.post("/imports/{import_id}/move")
def move_import(
    ledger: ServedLedger, principal: CallingPrincipal, import_id: PathName, body: MoveBody
) -> MovedUsage:
    """Give an import's usage and cost, or one owner's part of it, to another owner."""
    owners = imports.move_import(ledger, principal, import_id, **body.model_dump())
    return MovedUsage(moved_from=[FormerOwner(entity=entity, project=project) for entity, project in owners])


@actions.post("/usage")
def post_usage_records(ledger: ServedLedger, principal: CallingPrincipal, body: UsageBody) -> QueuedUsage:
    """Queue usage records durably. Those of many posts become one import."""
    spans = spans_of_requests([PostedRequest(**each.model_dump()) for each in body.records])
    inbox.queue_spans(ledger, principal, spans)
    return QueuedUsage(queued=len(body.records))


@queries.post("/traces", openapi_extra={"requestBody": _SPANS}, responses={200: _SPANS})
def post_spans(
    ledger: ServedLedger, principal: CallingPrincipal, request: Request, content: RawBody
) -> Response:
    """OTLP/HTTP. GenAI spans are queued as usage records are, without any text of prompts or responses."""
    is_json = media_type(request) == JSON
    inbox.queue_spans(ledger, principal, spans_of_json(content) if is_json else spans_of_protobuf(content))
    return Response(b"{}", media_type=JSON) if is_json else Response(media_type=_PROTOBUF)


@actions.post("/usage/import")
def import_queued_usage(ledger: ServedLedger, principal: CallingPrincipal) -> InboxImport:
    """Import the queued records and spans now, as before closing a month."""
    counts = inbox.import_inbox(ledger, principal)
    return InboxImport(
        added=counts["added"],
        repeats=counts["repeats"],
        skipped=counts["skipped"],
        refused_posts=counts["refused"],
    )
