"""Builds an alert's HTTP request: a Standard Webhooks 1.0 message, or Slack-style chat text."""

import base64
import hmac
from html import escape
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict

from cacheledger.core.times import format_instant
from ledger.services.alerts.destinations import AlertDestination
from ledger.services.alerts.model import ThresholdReached


class AlertMessage(NamedTuple):
    id: str
    type: str
    at: int
    text: str
    data: dict[str, Any]


def build_message(alert: ThresholdReached, at: int) -> AlertMessage:
    """The same alert always gives the same message, and its data always has every key."""
    spent = f"at least {alert.spent:,}" if alert.lower_bound else f"{alert.spent:,}"
    sentences = [
        f"Budget alert: {alert.name} has reached {alert.threshold}% of its budget for the {alert.period} "
        f"from {alert.first_day} ({alert.zone}): {spent} of {alert.amount:,} {alert.unit}."
    ]
    if alert.kill_switch:
        sentences.append("Once it is overspent, reuse is paused, which usually costs more.")
    if alert.simulated:
        sentences.append("This period includes replayed or generated traffic.")
    data = asdict(alert) | {"target": asdict(alert.target)}
    return AlertMessage(alert.id, "budget.threshold_reached", at, " ".join(sentences), data)


def build_request(
    message: AlertMessage, destination: AlertDestination, now: int
) -> tuple[dict[str, str], bytes]:
    """Returns the headers and body of one delivery attempt."""
    headers = {"content-type": "application/json", "user-agent": "cacheledger"}
    if destination.kind == "chat":
        plain = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        return headers, msgspec.json.encode({"text": _chat_text(message.text), **plain})
    data = message.data | {"text": message.text}
    body = msgspec.json.encode({"type": message.type, "timestamp": format_instant(message.at), "data": data})
    seconds = str(now // 1000)
    signed = f"{message.id}.{seconds}.".encode() + body
    digests = (
        base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in destination.signing_keys()
    )
    signature = " ".join(f"v1,{digest}" for digest in digests)
    return headers | {
        "webhook-id": message.id,
        "webhook-timestamp": seconds,
        "webhook-signature": signature,
    }, body


def _chat_text(text: str) -> str:
    """Escapes chat markup.

    Slack interprets &, < and >. Compatible services also interpret a bare @channel and Markdown links.
    """
    one_line = "".join(each if each.isprintable() else " " for each in text)
    return escape(one_line, quote=False).replace("@", "@\u200b").replace("](", "]\u200b(")
