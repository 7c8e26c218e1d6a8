"""Reads OpenTelemetry GenAI spans from OTLP JSON. Input includes cache tokens."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from ingest.importers.usage.counts import unknown_counts
from ingest.importers.usage.formats.openai_usage import ChatUsage
from ingest.importers.usage.records import Relay, Text, UsageLine, UsageRecord

_USAGE = "gen_ai.usage."
_REQUEST_MODEL = "gen_ai.request.model"
_COUNT_NAMES = {
    "prompt_tokens": ("input_tokens", "prompt_tokens"),
    "completion_tokens": ("output_tokens", "completion_tokens"),
    "total_tokens": ("total_tokens",),
    "reasoning_tokens": ("reasoning.output_tokens", "reasoning_tokens", "details.reasoning_tokens"),
    "cached_tokens": (
        "cache_read.input_tokens",
        "cache_read_input_tokens",
        "input_tokens.cached",
        "cached_tokens",
        "details.cache_read_tokens",
    ),
    "cache_write_tokens": (
        "cache_creation.input_tokens",
        "cache_write.input_tokens",
        "cache_creation_input_tokens",
        "input_tokens.cache_write",
        "details.cache_write_tokens",
    ),
}
"""For each count, its names after `gen_ai.usage.`: the convention's, then older ones and libraries' own."""
_COUNTS = {other: name for name, others in _COUNT_NAMES.items() for other in others}
_LABELS = {
    "id": ("gen_ai.response.id",),
    "model": ("gen_ai.response.model", _REQUEST_MODEL),
    "service_tier": ("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    "entity": ("cacheledger.entity",),
    "project": ("cacheledger.project",),
    "provider": ("gen_ai.provider.name", "gen_ai.system"),
    "host": ("server.address",),
    "call_id": ("litellm.call_id",),
}
_ALIASES = ("metadata.user_api_key_alias", "metadata.user_api_key_team_alias", "service.name")
_OWNER_ATTRIBUTES = (*_LABELS["entity"], *_LABELS["project"], *_ALIASES)
_READ_ATTRIBUTES = frozenset((*_ALIASES, *(name for names in _LABELS.values() for name in names)))
_MAX_DEPTH = 1000

Attributes = dict[str, Any]
ResourceSpans = list[dict[str, Any]]
"""The `resourceSpans` of an export request."""


class _Value(Struct, rename="camel", gc=False):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None


class _Attribute(Struct, gc=False):
    key: str
    value: _Value | None = None


class _Attributed(Struct, gc=False):
    attributes: list[_Attribute] = []

    def values(self) -> Attributes:
        found = {}
        for each in self.attributes:
            if value := each.value:
                number = value.double_value if value.int_value is None else value.int_value
                if (content := value.string_value or number) is not None:
                    found[each.key] = content
        return found


class _OtlpSpan(_Attributed, rename="camel", gc=False, kw_only=True):
    trace_id: Text
    span_id: Text
    parent_span_id: Text | None = None
    start_time_unix_nano: int = 0


class _ScopeSpans(Struct, gc=False):
    spans: list[_OtlpSpan] = []


class _ResourceSpans(Struct, rename="camel", gc=False):
    resource: _Attributed | None = None
    scope_spans: list[_ScopeSpans] = []


class _TraceExport(Struct, rename="camel", gc=False):
    resource_spans: list[_ResourceSpans]


class _OtlpLabels(UsageLine, gc=False):
    provider: Text | None = None
    host: Text | None = None
    call_id: Text | None = None


class _Node(Struct, gc=False):
    span: _OtlpSpan
    attributes: Attributes
    resource: Attributes
    counts: dict[str, Any]
    parent: str


_decode = msgspec.json.Decoder(_TraceExport, strict=False).decode


def read_spans(text: str | bytes) -> list[UsageRecord]:
    """Returns a record for each span of one export request. Raises ValueError if it is not one.

    Only a span with usage, and none beneath it, has calls: an outer span repeats or sums the inner ones.
    """
    nodes: dict[str, _Node] = {}
    for group in _decode(text).resource_spans:
        resource = group.resource.values() if group.resource else {}
        for span in (each for scope in group.scope_spans for each in scope.spans):
            values, trace = span.values(), span.trace_id.lower()
            counts = {_COUNTS[name]: count for name, count in _usage(values).items() if name in _COUNTS}
            if not any(counts.get(name) not in (None, 0, "0") for name in list(_COUNT_NAMES)[:3]):
                counts = {}
            parent = f"{trace}/{span.parent_span_id.lower()}" if span.parent_span_id else ""
            nodes[f"{trace}/{span.span_id.lower()}"] = _Node(span, values, resource, counts, parent)
    outer = {id(above) for node in nodes.values() if node.counts for above in _ancestors(node, nodes)}
    return [_read_span(name, node, nodes, id(node) in outer) for name, node in nodes.items()]


def without_content(export: object) -> ResourceSpans:
    """Keeps only what `read_spans` reads of an export: no name, event, link, or text of a prompt."""
    groups = msgspec.convert(export, _TraceExport, strict=False).resource_spans
    for group in groups:
        spans = (each for scope in group.scope_spans for each in scope.spans)
        for owner in (group.resource or _Attributed(), *spans):
            owner.attributes = [
                each
                for each in owner.attributes
                if each.key in _READ_ATTRIBUTES or each.key.startswith(_USAGE)
            ]
    stripped: ResourceSpans = msgspec.to_builtins(groups)
    return stripped


def span_attributes(values: Mapping[str, str | int | None]) -> list[dict[str, Any]]:
    """The OTLP attributes that are read as these labels and counts, such as `model` and `prompt_tokens`."""
    keys = {name: names[0] for name, names in _LABELS.items()} | {"model": _REQUEST_MODEL}
    keys |= {name: _USAGE + names[0] for name, names in _COUNT_NAMES.items()}
    return [
        {"key": keys[name], "value": {"intValue" if isinstance(value, int) else "stringValue": value}}
        for name, value in values.items()
        if value is not None
    ]


def _usage(attributes: Attributes) -> Attributes:
    return {key.removeprefix(_USAGE): value for key, value in attributes.items() if key.startswith(_USAGE)}


def _ancestors(node: _Node, nodes: dict[str, _Node]) -> Iterator[_Node]:
    for _ in range(_MAX_DEPTH):
        if node.parent not in nodes:
            return
        yield (node := nodes[node.parent])
    raise ValueError(f"its spans form a loop, or are nested more than {_MAX_DEPTH} deep")


def _read_span(name: str, node: _Node, nodes: dict[str, _Node], is_outer: bool) -> UsageRecord:
    record = UsageRecord(None, [], relay=Relay(span=name, parent=node.parent), skipped="other_span")
    if is_outer:
        record.skipped = "outer_spans" if node.counts else "other_span"
        return record
    record.unknown = unknown_counts(_usage(node.attributes), frozenset(_COUNTS))
    if not node.counts:
        record.skipped = "without_usage" if _REQUEST_MODEL in node.attributes else "other_span"
        return record
    values = _inherited(node, nodes)
    found = {key: next(filter(None, map(values.get, names)), None) for key, names in _LABELS.items()}
    labels = msgspec.convert(found, _OtlpLabels, strict=False)
    record.calls = [msgspec.convert({"prompt_tokens": 0} | node.counts, ChatUsage, strict=False).call()]
    labels.apply_to(record)
    record.id, record.provider = record.id or f"span {name}", labels.provider
    record.at = node.span.start_time_unix_nano // 10**6 or None
    record.relay = Relay(labels.host and f"https://{labels.host}/", labels.call_id, name, node.parent)
    record.aliases = tuple(str(values[key]) for key in _ALIASES if values.get(key))
    return record


def _inherited(node: _Node, nodes: dict[str, _Node]) -> Attributes:
    """A span takes its owner from any span above it, and its other labels from one of the same call."""
    values = node.attributes
    for above in _ancestors(node, nodes):
        is_same_call = all(above.counts.get(name) == node.counts.get(name) for name in list(_COUNT_NAMES)[:2])
        owner = {key: above.attributes[key] for key in _OWNER_ATTRIBUTES if key in above.attributes}
        values = (above.attributes if is_same_call else owner) | values
    return node.resource | values
