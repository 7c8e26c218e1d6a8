"""Groups a report's rows by the days of the reader's time zone."""

from datetime import timedelta

from cacheledger.core.errors import BadInput
from cacheledger.core.times import DAY_MS, to_datetime, to_ms
from ledger.analytics.reader import Filters, LedgerReader

MAX_DAYS = 4_000


class LocalDays:
    """Give `cuts` to `roll_up_sql`, so that no row spans a midnight, and group by `start_sql`."""

    def __init__(self, reader: LedgerReader, filters: Filters) -> None:
        self.cuts = [] if filters.zone.key == "UTC" else _midnights(reader, filters)

    @property
    def start_sql(self) -> str:
        """SQL for the instant at which the day of `at_ms` began."""
        if not self.cuts:
            return f"(at_ms - at_ms % {DAY_MS})"
        # Days differ in length, so division finds only the neighbourhood of the right midnight.
        near = f"least(greatest((at_ms - {self.cuts[0]}) // {DAY_MS}, 1), {len(self.cuts)})"
        return f"""coalesce(list_max([cut FOR cut IN list_slice({self.cuts}::BIGINT[], {near}, {near} + 3)
            IF cut <= at_ms]), {self.cuts[0]})"""


def _midnights(reader: LedgerReader, filters: Filters) -> list[int]:
    period, zone = filters.period, filters.zone
    boots = [boot for boot in reader.boots if period.overlaps(boot.first_at, boot.last_at)]
    first = max(period.start, min((boot.first_at for boot in boots), default=0))
    last = min(period.end - 1, max((boot.last_at for boot in boots), default=first))
    day = to_datetime(first, zone).date()
    count = max((to_datetime(last, zone).date() - day).days, 0) + 1
    if count > MAX_DAYS:
        raise BadInput(f"at most {MAX_DAYS:,} days can be shown in {zone.key}; choose a shorter period")
    return [to_ms(day + timedelta(number), zone) for number in range(count)]
