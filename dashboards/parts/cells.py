"""A report's value in people's words. A column's key says which values are names, codes or links."""

from collections.abc import Mapping
from typing import Any

from dashboards.parts import url
from dashboards.parts.markup import Html, Tone, join, sign, tag
from dashboards.parts.visit import Visit
from ledger.reports.export import display
from ledger.reports.shape import Kind

FINDINGS = {
    "out_of_scope": "Reused out of scope",
    "cross_entity": "Reused across entities",
    "salt_ignored": "Cache salt ignored",
    "residency_stored": "Stored in the wrong place",
    "residency_served": "Served in the wrong place",
    "residency_consumer": "Consumer in the wrong place",
    "residency_uncached": "Served uncached in the wrong place",
    "residency_refused": "Refused for its place",
    "tier_forbidden": "Stored in a forbidden tier",
    "widening": "Attempt to widen scope",
    "credential": "Credential in a prompt",
    "writer_unknown": "Writer not seen",
    "unlabelled": "Request with no owner",
    "contract_drift": "Cache contract drifted",
    "count_mismatch": "Token counts disagree",
}
_ENTITIES = {"entity", "owner", "consumer", "writer_entity", "displaced_by"}
_CODES = {
    "type",
    "sensitivity",
    "scope",
    "tier",
    "cause",
    "kind",
    "state",
    "outcome",
    "mode",
    "origin",
    "period",
}
_TONES: dict[tuple[str, object], Tone] = {
    ("certainty", "violation"): "bad",
    ("certainty", "unknown"): "warning",
    ("violation", True): "bad",
    ("undecided", True): "warning",
    ("state", "over"): "bad",
    ("state", "near"): "warning",
    ("state", "partly_priced"): "warning",
    ("state", "not_measured"): "warning",
    ("state", "within"): "good",
    ("state", "running"): "good",
    ("state", "kept"): "good",
    ("state", "drifted"): "bad",
    ("state", "not_reported"): "warning",
    ("state", "acknowledged"): "good",
    ("state", "evicted"): "good",
    ("state", "ended"): "good",
    ("state", "pending"): "warning",
    ("state", "unreachable"): "warning",
    ("state", "not_enforcing"): "bad",
    ("state", "not_purged"): "bad",
    ("state", "silent"): "warning",
    ("state", "never_heard"): "warning",
}
_NO_PART: dict[object, tuple[str, ...]] = {
    "residency_stored": ("writer_entity", "consumer", "consumer_place"),
    "contract_drift": ("owner", "writer_entity", "consumer", "owner_place", "consumer_place"),
    "unlabelled": ("owner", "writer_entity", "owner_place", "engine_place"),
    "widening": ("owner", "writer_entity", "owner_place"),
    "credential": ("owner", "writer_entity", "owner_place"),
    "residency_refused": ("writer_entity",),
    "residency_uncached": ("writer_entity",),
    "tier_forbidden": ("consumer",),
    "count_mismatch": ("owner", "writer_entity", "owner_place", "engine_place"),
}
"""The facts that have no part in a finding, which is not the same as their being unknown."""
_LONG_WORD = 24


def words(visit: Visit, key: str, kind: Kind, row: Mapping[str, Any]) -> str:
    """Plain text."""
    value = row[key]
    if value is None:
        expected = key in _ENTITIES or key.endswith("_place")
        return "Not known" if expected and key not in _NO_PART.get(row.get("code"), ()) else "\N{EN DASH}"
    if kind == "time":
        return visit.time(value)
    if kind == "flag":
        return display(value, kind).capitalize()
    if kind != "text" or not isinstance(value, str):
        return display(value, kind)
    if key in _ENTITIES:
        return visit.entities.get(value, value)
    if key.endswith("_place"):
        return visit.places.get(value, value)
    if key == "project":
        return visit.projects.get((row.get("entity") or "", value), value)
    if key == "engine":
        return visit.engines.get(value, value)
    if key == "code":
        undecided_place = value.startswith("residency") and row.get("certainty") == "unknown"
        return FINDINGS.get(value, value).replace(
            "the wrong", "an unknown" if undecided_place else "the wrong"
        )
    if key in _CODES or key in ("certainty", "status"):
        return value.replace("_", " ").replace("+", " and ").capitalize()
    return value


def cell(visit: Visit, key: str, kind: Kind, row: Mapping[str, Any]) -> Html:
    """A request leads to its lineage, and an entry to its proof."""
    if key == "request" and row[key] is None and row.get("writer"):
        key = "writer"  # What was stored has no request but the one that wrote it.
    value, text = row[key], words(visit, key, kind, row)
    if value is None:
        return join([text])
    if key in ("request", "writer"):
        short = f"{text[:4]}…{text[-4:]}" if len(text) > 12 else text
        return tag("a", short, href=url.link("lineage", {"request": value}), title=text, css="cl-whole")
    if key == "control":
        return tag("a", text, href=url.link("controls", {"control": value}), title="Each replica's answer")
    if key == "entry" and row.get("log"):
        href = url.link("audit", {"log": row["log"], "entry": value})
        return tag("a", text, href=href, title="Verify this entry")
    if kind == "time":
        day, clock = text.split()
        return join([tag("span", day, css="cl-whole"), " ", clock])
    if kind == "share":
        return join([text, tag("div", tag("div", style=f"width:{min(value, 1):.1%}"), css="cl-meter")])
    signed = "state" if key == "status" and "state" in row else key
    if signed in ("certainty", "violation", "undecided", "state") and (
        tone := _TONES.get((signed, row[signed]))
    ):
        return tag("span", sign(tone), text, css="cl-whole")
    long = any(len(word) > _LONG_WORD for word in text.split())
    return tag(
        "span", text, css="cl-long" if long else "", title=row.get("explanation") if key == "code" else None
    )
