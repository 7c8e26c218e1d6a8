"""What a file says about itself: its name, and the facts at its head."""

import re
from datetime import time, timedelta
from unicodedata import normalize
from zoneinfo import ZoneInfo

from cacheledger.core.times import END_OF_TIME_MS, Period, to_datetime
from ledger.reports.display_names import DisplayNames
from ledger.reports.model import Report

_MAX_NAMED_ENTITIES = 3
_MAX_PART_LENGTH = 48


def file_stem(report: Report, zone: ZoneInfo, name: str = "", table: str = "", first_rows: int = 0) -> str:
    """Such as `cacheledger_exposures_days_alpha_2026-11_Asia-Riyadh_incomplete`, in ASCII.

    `name` stands in for the report's name in the catalogue. Of the subject it has only what came from the
    arguments, since the rest may identify a person.
    """
    covered, run = report.coverage, report.run
    subject = dict(run.subject if run else {})
    entities = covered.entities or (subject.pop("Entity", "all-entities").lower(),)
    narrowed = [
        f"{label} {text}" for label, text in subject.items() if label != "Entity" or len(entities) > 1
    ]
    parts = [
        "cacheledger",
        *dict.fromkeys([name or (run.name if run else report.title.lower()), table.replace("_", "-")]),
        *(entities if len(entities) <= _MAX_NAMED_ENTITIES else [f"{len(entities)}-entities"]),
        _slug(" ".join(narrowed).lower()),
        period_name(covered.period, zone),
        zone.key,
        "incomplete" if report.counts_events and not covered.complete else "",
        f"first-{first_rows}-rows" if first_rows else "",
    ]
    slugs = [_slug(part) for part in parts if part]
    # File systems allow 255 bytes.
    return "_".join(slug[: 200 // len(slugs) if sum(map(len, slugs)) > 200 else None] for slug in slugs)


def describe_file(report: Report, names: DisplayNames) -> dict[str, str]:
    """The report's subject, entities, period and time zone, by label."""
    covered, facts = report.coverage, dict(report.subject)
    entities = "; ".join(names.entities.get(each, each) for each in covered.entities)
    if "Entity" not in facts:
        facts["Entity" if len(covered.entities) == 1 else "Entities"] = entities or "All entities"
    elif entities not in ("", facts["Entity"]):
        facts["Within"] = entities
    return facts | {"Period": _describe_period(covered.period, names), "Time zone": names.zone.key}


def _describe_period(period: Period, names: DisplayNames) -> str:
    if period == Period():
        return "All time"
    if _is_month(period, names.zone):
        return f"{to_datetime(period.start, names.zone):%B %Y}"
    start = f"From {names.time(period.start)}" if period.start else "From the first entry"
    end = f"up to {names.time(period.end)}" if period.end < END_OF_TIME_MS else "to the newest"
    return f"{start} {end}"


def period_name(period: Period, zone: ZoneInfo) -> str:
    if _is_month(period, zone):
        return f"{to_datetime(period.start, zone):%Y-%m}"
    first = f"{to_datetime(period.start, zone):%Y-%m-%d}" if period.start else ""
    if period.end >= END_OF_TIME_MS:
        return f"from-{first}" if first else "all-time"
    return f"{first}-to-{to_datetime(period.end - 1, zone):%Y-%m-%d}"


def _is_month(period: Period, zone: ZoneInfo) -> bool:
    if not period.start or period.end >= END_OF_TIME_MS:
        return False
    start, end = (to_datetime(at, zone) for at in (period.start, period.end))
    are_firsts = all(each.day == 1 and each.time() == time() for each in (start, end))
    return are_firsts and end - start < timedelta(32)


def _slug(text: str) -> str:
    """Keeps ASCII letters and digits. Text with none, such as an Arabic name, becomes `other`."""
    plain = normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9]+", "-", plain)[:_MAX_PART_LENGTH].strip("-") or ("other" if text else "")
