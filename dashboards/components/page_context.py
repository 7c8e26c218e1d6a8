"""What a page is given for one draw: its ledger reader, principal, filters, display names and time zone."""

from collections.abc import Callable, Collection, Mapping
from datetime import date, timedelta
from functools import cache
from urllib.parse import urlsplit
from zoneinfo import available_timezones

import streamlit as st

from cacheledger.core.errors import BadInput
from cacheledger.core.times import DAY_MS, END_OF_TIME_MS, Period, parse_time_zone, to_datetime, to_ms
from dashboards.components import url
from dashboards.components.markup import Html, tag
from ledger.access import Principal
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.catalogue.runner import run_report
from ledger.reports.display_names import DisplayNames
from ledger.reports.menus import known_engines
from ledger.reports.model import Page, Report

PageLoader = Callable[[LedgerReader, Page], Report]
"""Runs the report again for another page, so that sorting can cover all its rows."""

_RECENT_PERIODS = {"24h": ("Last 24 hours", 1), "7d": ("Last 7 days", 7), "30d": ("Last 30 days", 30)}
_MAX_MONTHS = 60


class PageContext(DisplayNames):
    def __init__(
        self, reader: LedgerReader, principal: Principal, forbidden: Collection[str] = (), zone: str = "UTC"
    ) -> None:
        """`forbidden` holds the paths of the pages that this user may not open. `zone` is the default."""
        self.reader, self._forbidden = reader, forbidden
        self._default_zone = zone
        self.principal = principal
        """The user's rights when the draw began. To act, take the current ones from `session.principal`."""
        self.controls = st.container(horizontal=True)
        """The row under the title, which holds the page's filters."""
        super().__init__(reader.policies, parse_time_zone(url.value("zone", zone)))
        reader.zone = self.zone
        self.engines = known_engines(reader, self.engines)
        self.chosen_filters = Filters(zone=self.zone)
        """What `filters` last returned."""

    def report(self, name: str, /, **arguments: object) -> Report:
        """Runs a report from the catalogue for this user. All reports of one draw read the same snapshot."""
        return run_report(self.reader, self.principal, name, **arguments)

    def page_loader(self, name: str, /, **arguments: object) -> PageLoader:
        """Like `report`, for a paged report."""
        return lambda reader, page: run_report(reader, self.principal, name, page=page, **arguments)

    def entity_options(self) -> dict[str, str]:
        """The names of the entities that the page's viewer covers, by id."""
        limit = self.reader.viewer.entities
        return {key: name for key, name in self.entities.items() if limit is None or key in limit}

    def can_open(self, href: str) -> bool:
        return urlsplit(href).path.removeprefix("./") not in self._forbidden

    def anchor(self, text: str, href: str | None, **attributes: str) -> Html:
        """A link, or just its text if there is no URL or the user may not open its page."""
        if href and self.can_open(href):
            return tag("a", text, href=href, **attributes)
        return tag("span", text, css=attributes.get("css", ""))

    def months(self) -> dict[str, str]:
        """The label of each month since the first event, newest first."""
        boots = self.reader.boots
        first = min((boot.first_at for boot in boots), default=self.reader.now)
        last = min(max((boot.last_at for boot in boots), default=first), max(first, self.reader.now))
        oldest, day = (to_datetime(at, self.zone).date().replace(day=1) for at in (first, last))
        found: dict[str, str] = {}
        while day >= oldest and len(found) < _MAX_MONTHS:
            found[f"{day:%Y-%m}"] = f"{day:%B %Y}"
            day = (day - timedelta(1)).replace(day=1)
        return found

    def month(self) -> str | None:
        """The month of the period filter, or None if the period is not a month."""
        return (
            url.value("period") if url.value("period")[:1].isdigit() and "-" in url.value("period") else None
        )

    def filters(self, *, period: bool = True, entities: bool = True, zone: bool = True) -> Filters:
        """Draws the filters that apply to the page, and returns their values."""
        with self.controls:
            span = self._period() if period else Period()
            chosen = url.select_many("Entities", "entity", self.entity_options(), "All") if entities else []
            if zone:
                url.select("Show times in", "zone", time_zone_labels(), self._default_zone)
        self.chosen_filters = Filters(span, tuple(chosen), self.zone)
        return self.chosen_filters

    def _period(self) -> Period:
        recent = {key: label for key, (label, _) in _RECENT_PERIODS.items()}
        options = {"all": "All time", **recent, **self.months(), "days": "Choose days"}
        chosen = url.select("Period", "period", options, "all")
        if chosen == "all":
            return Period()
        if chosen in _RECENT_PERIODS:
            minute = self.reader.now - self.reader.now % 60_000  # So that redraws hit the query cache.
            return Period(minute - _RECENT_PERIODS[chosen][1] * DAY_MS)
        if chosen == "days":
            return self._days(url.date_input("First day", "from"), url.date_input("Last day", "until"))
        return Period.month(chosen, self.zone)

    def _days(self, first: date | None, last: date | None) -> Period:
        if first and last and last < first:
            raise BadInput("the last day comes before the first")
        end = to_ms(last + timedelta(1), self.zone) if last else END_OF_TIME_MS
        return Period(to_ms(first, self.zone) if first else 0, end)


@cache
def time_zone_labels() -> Mapping[str, str]:
    return {
        name: name.replace("_", " ")
        for name in ("UTC", *sorted(available_timezones()))
        if "/" in name or name == "UTC"
    }
