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
from ingest.importers.usage.formats.otel import ResourceSpans, span_attributes, without_content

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
        export = json.loads(content)
        return without_content({"resourceSpans": [], **export} if isinstance(export, dict) else export)
    except ValueError as error:
        raise BadInput(f"the body is not an OTLP export of spans: {error}") from None


def spans_of_protobuf(content: bytes) -> ResourceSpans:
    try:
        export = MessageToDict(ExportTraceServiceRequest.FromString(content))
        for group in export.get("resourceSpans", ()):
            for span in (each for scope in group.get("scopeSpans", ()) for each in scope.get("spans", ())):
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = b64decode(span[key]).hex()  # OTLP's JSON differs from protobuf's in this.
        return without_content({"resourceSpans": [], **export})
    except (DecodeError, ValueError) as error:
        raise BadInput(f"the body is not an OTLP export of spans: {error}") from None


def spans_of_requests(requests: Iterable[PostedRequest]) -> ResourceSpans:
    return [{"scopeSpans": [{"spans": [_span(each) for each in requests]}]}]


def _span(request: PostedRequest) -> dict[str, Any]:
    if (request.cached_tokens or 0) + (request.cache_write_tokens or 0) > request.input_tokens:
        raise BadInput(f"{request.id}: input_tokens must include the cached and the written tokens")
    values = request._asdict()
    del values["timestamp"]
    values["prompt_tokens"], values["completion_tokens"] = (
        values.pop("input_tokens"),
        values.pop("output_tokens"),
    )
    digest = sha256(msgspec.json.encode(request)).hexdigest()
    return {
        "traceId": digest[:32],
        "spanId": digest[32:48],
        "startTimeUnixNano": (request.timestamp - _EPOCH) // timedelta(microseconds=1) * 1000,
        "attributes": span_attributes(values),
    }
