"""Times for a chart's axis. Vega has no time zones, so a chart's scale is in UTC and its times are moved."""

from datetime import UTC

from cacheledger.core.times import to_datetime
from dashboards.components.page_context import PageContext


def wall_clock_ms(context: PageContext, at: int) -> int:
    """The instant at which a clock in UTC shows what the reader's clock shows at `at`."""
    return round(to_datetime(at, context.zone).replace(tzinfo=UTC).timestamp() * 1000)
