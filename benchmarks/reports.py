"""Every report, a proof, a full verify and an evidence pack, on a ledger of ten million generated events."""

from collections.abc import Callable
from pkgutil import resolve_name

from ledger.reports.reader import EVERYTHING, Reader


def over_all_time(target: str, *more: object) -> Callable[[Reader], object]:
    """For a report that takes a reader and filters, named as module:function in `ledger.reports`."""
    return lambda reader: resolve_name(f"ledger.reports.{target}")(reader, EVERYTHING, *more)


REPORTS: dict[str, Callable[[Reader], object]] = {
    "summary": over_all_time("summary:summary"),
    "exposures": over_all_time("exposures:exposures"),
    "findings": over_all_time("findings:findings"),
    "transfers": over_all_time("compliance.transfers:transfers"),
    "retention": over_all_time("compliance.retention:retention"),
    "residency": over_all_time("compliance.residency:residency"),
    "resident": over_all_time("resident:resident"),
    "engines": over_all_time("engines:engines"),
    "coverage": over_all_time("engines:coverage_report"),
    "audit": over_all_time("audit:audit"),
}
