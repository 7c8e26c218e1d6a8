"""The Noisy neighbours page: who fills the caches, and whose requests evicted whose state."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from dashboards.components import charts, markup, url
from dashboards.components.bar_chart import draw_bars
from dashboards.components.layout import Row, draw_links, draw_summary, visible_columns
from dashboards.components.page_context import PageContext
from dashboards.components.previous_period import earlier_figures
from dashboards.components.project_filter import choose_project, link_to_project, link_with_project
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.components.wall_clock import wall_clock_ms
from dashboards.views import View
from ledger.analytics.reader import Filters
from ledger.reports.engineering.conclusions import describe_noisiest_neighbour
from ledger.reports.model import Report, Table

_MAX_BARS = 12
_OWN, _OTHERS, _UNKNOWN = "By its own requests", "By another entity", "By someone not known"
_REST = "All others"
_TREND_SERIES = {"evicted_tokens": "Evicted", "recomputed_tokens": "Recomputed"}


def draw(context: PageContext) -> None:
    filters = context.filters()
    if url.value("show") == "evictions":
        _draw_evictions(context, filters)
        return
    project = choose_project(context, filters)
    report = context.report("neighbours", filters=filters, project=project)
    pairs, held = report.table("evictions"), report.table("occupancy")
    draw_coverage(report.coverage)
    if pairs.rows:
        draw_summary(describe_noisiest_neighbour(report, context))
    earlier = earlier_figures(
        context,
        filters,
        lambda then: context.report("eviction-totals", filters=then, project=project).figures,
    )
    draw_figures(context, report.figures, _figure_links(report), earlier=earlier)
    _draw_trend(context, report.table("daily"))
    if pairs.rows:
        _draw_eviction_chart(context, pairs.rows)
    token_links = {"evicted_tokens": _evictions_link, "recomputed_tokens": _recomputed_link}
    draw_table(context, pairs, keys=visible_columns(pairs, "inferred"), links=token_links)
    if (projects := report.table("projects")).rows:
        missed = partial(link_to_project, "misses", parameters={"cause": "evicted"})
        links = {"project": partial(link_to_project, "misses"), "recomputed_tokens": missed}
        draw_table(context, projects, links=links)
    if held.rows:
        _draw_occupancy_chart(context, held.rows)
    draw_table(context, held)
    draw_notes(report)


def _figure_links(report: Report) -> dict[str, str]:
    """A figure links only to a list that has rows."""
    links = {}
    if report.value("evicted_tokens"):
        links["evicted_tokens"] = link_with_project("neighbours", {"show": "evictions"})
    if report.table("projects").rows:
        again = link_with_project("misses", {"cause": "evicted"})
        links |= dict.fromkeys(("recomputed_tokens", "recomputed_for_others"), again)
    return links


def _draw_trend(context: PageContext, daily: Table) -> None:
    if len(daily.rows) < 2:
        return
    points = [
        {"day": wall_clock_ms(context, row["day_ms"]), "series": series, "tokens": row[key]}
        for row in daily.rows
        for key, series in _TREND_SERIES.items()
    ]
    tokens = {"field": "tokens", "type": "quantitative", "title": "Tokens"}
    encoding = {
        "x": charts.DAY | {"title": f"Day ({context.zone.key})", "axis": charts.DAY_AXIS},
        "y": tokens,
        "color": charts.series_encoding(
            dict(zip(_TREND_SERIES.values(), (charts.GREY, charts.RED), strict=True))
        ),
        "tooltip": [{"field": "series", "title": "What"}, tokens | {"format": ",d"}],
    }
    markup.heading(daily.title)
    charts.draw_chart(points, {"mark": {"type": "line", "point": True}, "encoding": encoding}, daily.title)


def _draw_eviction_chart(context: PageContext, rows: Sequence[Row]) -> None:
    lost: Counter[tuple[str, str]] = Counter()
    whole: Counter[str] = Counter()
    for row in rows:
        by = {row["entity"]: _OWN, None: _UNKNOWN}.get(row["displaced_by"], _OTHERS)
        name = context.words("entity", "text", row) if row["entity"] else "No owner"
        lost[name, by] += row["evicted_tokens"]
        whole[name] += row["evicted_tokens"]
    every = {_OWN: charts.BLUE, _OTHERS: charts.RED, _UNKNOWN: charts.GREY}
    bars = [
        (name, by, lost[name, by])
        for name, _ in whole.most_common(_MAX_BARS)
        for by in every
        if lost[name, by]
    ]
    markup.heading("Whose state was evicted")
    colours = {by: colour for by, colour in every.items() if any(bar[1] == by for bar in bars)}
    draw_bars(bars, colours, "tokens", "Evicted tokens by owner", stacked=True)


def _draw_occupancy_chart(context: PageContext, rows: Sequence[Row]) -> None:
    named = [
        (
            f"{context.words('engine', 'text', row)}, server {row['replica']}, {row['tier']}",
            context.words("owner", "text", row) if row["owner"] else "No owner",
            row["tokens"],
        )
        for row in rows
    ]
    caches: Counter[str] = Counter()
    owners: Counter[str] = Counter()
    for cache, owner, tokens in named:
        caches[cache] += tokens
        owners[owner] += tokens
    colours = {
        owner: colour for (owner, _), colour in zip(owners.most_common(), charts.PALETTE[:-1], strict=False)
    }
    fullest = dict(caches.most_common(_MAX_BARS))
    held: Counter[tuple[str, str]] = Counter()
    for cache, owner, tokens in named:
        if cache in fullest:
            held[cache, owner if owner in colours else _REST] += tokens
    if len(owners) > len(colours):
        colours[_REST] = charts.GREY
    markup.heading("Who fills each cache")
    bars = [(*key, tokens) for key, tokens in held.items()]
    draw_bars(bars, colours, "tokens", "Resident tokens by cache and owner", stacked=True)


def _evictions_link(row: Row) -> str | None:
    chosen = {"show": "evictions", "owner": row["entity"], "engine": row["engine"]}
    return link_with_project("neighbours", chosen) if row["entity"] and row["evicted_tokens"] else None


def _recomputed_link(row: Row) -> str | None:
    chosen = {"cause": "evicted", "entity": row["entity"]}
    return link_with_project("misses", chosen) if row["entity"] and row["recomputed_tokens"] else None


def _draw_evictions(context: PageContext, filters: Filters) -> None:
    owner, engine = url.value("owner") or None, url.value("engine") or None
    load = context.page_loader("pressure-evictions", filters=filters, owner=owner, engine=engine)
    report = load(context.reader, requested_page("evicted"))
    table = report.table("evicted")
    draw_coverage(report.coverage)
    whose = f" of {context.words('owner', 'text', table.rows[0])}" if owner and table.rows else ""
    where = f" on {context.engines.get(engine, engine)}" if engine else ""
    if table.rows:
        draw_summary(f"All the state{whose} that was evicted to make room{where}.")
    draw_links(context, {"Back to who evicted whom": link_with_project("neighbours")})
    draw_table(context, table, ask=load)
    draw_notes(report)


VIEW = View(
    "neighbours",
    "Noisy neighbours",
    "Engineering",
    draw,
    order=7,
    reports=("neighbours", "eviction-totals", "pressure-evictions"),
)
