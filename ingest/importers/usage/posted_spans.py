"""Turns what is posted to the HTTP API into OTLP JSON that holds usage and owners, and no text of prompts."""

import json
from base64 import b64decode
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from cacheledger.core.errors import BadInput
from ingest.importers.usage.formats.otel import _ALIASES, _LABELS, _USAGE, _Attributed, _TraceExport

ResourceSpans = list[dict[str, Any]]
"""The `resourceSpans` of an export request."""

_KEPT_ATTRIBUTES = frozenset((*_ALIASES, *(name for names in _LABELS.values() for name in names)))
_EPOCH = datetime.fromtimestamp(0, UTC)


class PostedRequest(NamedTuple):
    id: str
    timestamp: datetime
    provider: str
    model: str
    input_tokens: int
    output_tokens: int
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    entity: str | None = None
    project: str | None = None
    service_tier: str | None = None


def spans_of_json(content: bytes) -> ResourceSpans:
    try:
        return _without_content(json.loads(content))
    except ValueError as error:
        raise BadInput(f"the body is not an OTLP export of spans: {error}") from None


def spans_of_protobuf(content: bytes) -> ResourceSpans:
    try:
        export = MessageToDict(ExportTraceServiceRequest.FromString(content))
        for group in export.get("resourceSpans", ()):
            for span in (each for scope in group.get("scopeSpans", ()) for each in scope.get("spans", ())):
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = b64decode(span[key]).hex()  # OTLP's JSON differs from protobuf's in this.
        return _without_content(export)
    except (DecodeError, ValueError) as error:
        raise BadInput(f"the body is not an OTLP export of spans: {error}") from None


def spans_of_requests(requests: Iterable[PostedRequest]) -> ResourceSpans:
    return [{"scopeSpans": [{"spans": [_span(each) for each in requests]}]}]


def _without_content(export: object) -> ResourceSpans:
    """Decoding drops spans' names, events and links. Of the attributes, only those that are read stay."""
    if isinstance(export, dict):
        export = {"resourceSpans": [], **export}
    groups = msgspec.convert(export, _TraceExport, strict=False).resource_spans
    for group in groups:
        spans = (each for scope in group.scope_spans for each in scope.spans)
        for owner in (group.resource or _Attributed(), *spans):
            owner.attributes = [
                each
                for each in owner.attributes
                if each.key in _KEPT_ATTRIBUTES or each.key.startswith(_USAGE)
            ]
    stripped: ResourceSpans = msgspec.to_builtins(groups)
    return stripped


def _span(request: PostedRequest) -> dict[str, Any]:
    if (request.cached_tokens or 0) + (request.cache_write_tokens or 0) > request.input_tokens:
        raise BadInput(f"{request.id}: input_tokens must include the cached and the written tokens")
    labels = request._asdict().keys() & _LABELS.keys()
    values = {_LABELS[name][0]: getattr(request, name) for name in sorted(labels)} | {
        f"{_USAGE}input_tokens": request.input_tokens,
        f"{_USAGE}output_tokens": request.output_tokens,
        f"{_USAGE}cache_read.input_tokens": request.cached_tokens,
        f"{_USAGE}cache_creation.input_tokens": request.cache_write_tokens,
    }
    digest = sha256(msgspec.json.encode(request)).hexdigest()
    return {
        "traceId": digest[:32],
        "spanId": digest[32:48],
        "startTimeUnixNano": (request.timestamp - _EPOCH) // timedelta(microseconds=1) * 1000,
        "attributes": [
            {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": value}}
            for key, value in values.items()
            if value is not None
        ],
    }
