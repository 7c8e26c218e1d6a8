"""Exports a report as JSON or CSV, and formats values for display."""

import csv
import io
from collections.abc import Mapping
from decimal import Decimal
from itertools import chain
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from cacheledger.core.times import DAY_MS, END_OF_TIME_MS, HOUR_MS, format_instant, to_datetime
from ledger.analytics.coverage import Coverage
from ledger.reports.model import Column, Report, Table, ValueKind

UNKNOWN = "unknown"
_FORMULA_STARTS = ("=", "+", "-", "@")


def to_json(report: Report) -> dict[str, Any]:
    """Figures and tables by key, with `pages`, `notes` and `coverage`. Money and times are strings."""
    document = {
        _export_key(each.key, each.kind): _json_value(
            each.json_default if each.value is None else each.value, each.kind
        )
        for each in report.figures
    }
    for table in report.tables:
        document[table.key] = [
            {
                _export_key(each.key, each.kind): _json_value(row[each.key], each.kind)
                for each in table.columns
            }
            for row in table.rows
        ]
    pages = {
        table.key: {"page": table.page.number, "page_size": table.page.size, "total_rows": table.total_rows}
        for table in report.tables
        if table.page
    }
    return document | {
        "pages": pages,
        "notes": list(report.notes),
        "coverage": _coverage_json(report.coverage),
    }


def to_csv(table: Table, zone: ZoneInfo | None = None) -> str:
    """Returns CSV with the JSON keys as headers. An apostrophe stops text from running as a formula.

    Times are in UTC, or have the offset of `zone`, so that each falls on that zone's day.
    """
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(_export_key(column.key, column.kind) for column in table.columns)
    writer.writerows(
        [_csv_cell(row[column.key], column, zone) for column in table.columns] for row in table.rows
    )
    return out.getvalue()


def format_value(value: Any, kind: ValueKind, unit: str | None = None) -> str:
    """Formats a value as plain text. The caller must escape it for HTML or Markdown."""
    if value is None:
        return UNKNOWN
    match kind:
        case "flag":
            return "yes" if value else "no"
        case "count" | "tokens":
            return f"{value:,}"
        case "bytes":
            power = min((len(str(abs(value))) - 1) // 3, 4)
            return f"{value / 1000**power:,.4g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
        case "share":
            return "<0.1%" if 0 < value < 0.0005 else f"{value:.1%}"
        case "money":
            return f"{value:,f} {unit or ''}".strip()
        case "time":
            return f"{to_datetime(value):%Y-%m-%d %H:%M:%S} UTC"
        case "duration":
            for name, size_ms in (("days", DAY_MS), ("h", HOUR_MS), ("min", 60_000)):
                if abs(value) >= 2 * size_ms:
                    return f"{value / size_ms:,.1f}".removesuffix(".0") + f" {name}"
            return f"{value:,} ms" if abs(value) < 10_000 else f"{value / 1000:,.0f} s"
    return _format_text(value)


def _export_key(key: str, kind: ValueKind) -> str:
    """Drops `_ms` from the key of a time, since times are exported in ISO 8601."""
    return key.removesuffix("_ms") if kind == "time" else key


def _json_value(value: Any, kind: ValueKind) -> Any:
    if isinstance(value, Decimal):
        return f"{value:f}"
    return format_instant(value) if kind == "time" and value is not None else value


def _format_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{each} {key}" for key, each in value.items())
    return "; ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _csv_cell(value: Any, column: Column, zone: ZoneInfo | None) -> object:
    if column.kind == "time" and value is not None and zone and zone.key != "UTC":
        return to_datetime(value, zone).isoformat(timespec="milliseconds")
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | list | tuple | Mapping):
        return _json_value(value, column.kind)
    text = _format_text(value)
    is_formula = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if is_formula else text


def _coverage_json(coverage: Coverage) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(coverage)
    period = coverage.period
    document["period"] = {
        "start": period.start or None,
        "end": period.end if period.end < END_OF_TIME_MS else None,
    }
    lists = (document[name] for name in ("logs", "replicas", "holes", "controls_outages"))
    for part in chain((document, document["period"]), *lists):
        for key in part.keys() & {
            "start",
            "end",
            "as_of",
            "last_received",
            "signed_at",
            "last_at",
            "since",
            "until",
        }:
            part[key] = _json_value(part[key], "time")
    return document | {
        "entities": list(coverage.entities),
        "silent": coverage.silent,
        "missing_events": coverage.events_in("gap"),
        "dropped_events": coverage.events_in("dropped"),
        "caveats": coverage.caveats,
        "money_may_be_missing": coverage.money_may_be_missing,
    }
