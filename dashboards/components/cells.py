"""Renders a report's value as a table cell. The column's key decides if it is a name, a code or a link."""

from collections.abc import Mapping
from typing import Any

from dashboards.components import url
from dashboards.components.markup import Html, Tone, join, sign, tag
from dashboards.components.page_context import PageContext
from ledger.reports.model import ValueKind

SEVERITY_TONES: dict[str, Tone] = {"critical": "bad", "high": "bad", "medium": "warning", "low": "info"}
_TONES: dict[tuple[str, object], Tone] = {
    **{("severity", severity): tone for severity, tone in SEVERITY_TONES.items()},
    ("certainty", "violation"): "bad",
    ("certainty", "unknown"): "warning",
    ("violation", True): "bad",
    ("undecided", True): "warning",
    ("state", "over"): "bad",
    ("state", "near"): "warning",
    ("state", "partly_priced"): "warning",
    ("state", "shared"): "warning",
    ("state", "delivered"): "good",
    ("state", "failed"): "bad",
    ("state", "within"): "good",
    ("state", "no_permission"): "bad",
    ("state", "after_expiry"): "bad",
    ("state", "kept_too_long"): "bad",
    ("state", "tier_forbidden"): "bad",
    ("state", "place_unknown"): "warning",
    ("state", "ends_soon"): "warning",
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
_TONE_KEYS = {key for key, _ in _TONES}
_LONG_WORD_LENGTH = 24
_SHORT_ID_LENGTH = 12


def cell_html(context: PageContext, key: str, kind: ValueKind, row: Mapping[str, Any]) -> Html:
    """A request links to its lineage, and an entry links to its proof."""
    if key == "request" and row[key] is None and row.get("writer"):
        key = "writer"  # A store event has no request other than its writer.
    value, text = row[key], context.words(key, kind, row)
    if value is None:
        return join([text])
    if key in ("request", "writer", "earlier_request"):
        href = url.link("lineage", {"request": value})
        if len(text) > _SHORT_ID_LENGTH:
            short = "Open" if context.can_open(href) else f"{text[:4]}…{text[-4:]}"
            return context.anchor(short, href, title=f"Request {text}", css="cl-whole")
        return context.anchor(text, href, css="cl-whole")
    if key == "case":
        return context.anchor(text, url.link("cases", {"case": value}), css="cl-whole")
    if key == "erasure":
        return context.anchor(text, url.link("erasure", {"erasure": value}), title="Its receipt")
    if key == "control":
        return context.anchor(
            text, url.link("controls", {"control": value}), title="Each server's confirmation"
        )
    if key == "entry" and row.get("log"):
        href = url.link("audit", {"log": row["log"], "entry": value})
        return context.anchor(text, href, title="Verify this entry")
    if kind == "time":
        day, clock = text.split()
        return join([tag("span", day, css="cl-whole"), " ", clock])
    if kind == "share":
        return join([text, tag("div", tag("div", style=f"width:{min(value, 1):.1%}"), css="cl-meter")])
    tone_key = "state" if key == "status" and "state" in row else key
    if tone_key in _TONE_KEYS and (tone := _TONES.get((tone_key, row[tone_key]))):
        if tone == "good" and not row.get("matched", True):
            tone = "warning"
        return tag("span", sign(tone), text, css="cl-whole")
    if kind == "id" and len(text) <= _SHORT_ID_LENGTH:
        return tag("span", text, css="cl-whole")
    long = any(len(word) > _LONG_WORD_LENGTH for word in text.split())
    return tag(
        "span", text, css="cl-long" if long else "", title=row.get("explanation") if key == "code" else None
    )
