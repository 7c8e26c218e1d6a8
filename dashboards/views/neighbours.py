"""Who fills the caches, and who evicted whom."""

from collections import Counter
from collections.abc import Sequence

from dashboards.parts import charts, markup, url
from dashboards.parts.bars import draw_bars
from dashboards.parts.cells import words
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.story import Row, filled, lead, onward
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reading.reader import Filters, Reader
from ledger.reports.engineering.behind import evictions_for_room
from ledger.reports.engineering.neighbours import neighbours
from ledger.reports.shape import Page, Report

_BARS = 12
_OWN, _OTHERS, _UNTOLD = "By its own requests", "By another entity", "By someone not known"
_REST = "All others"


def draw(visit: Visit) -> None:
    filters = visit.filters()
    if url.value("show") == "evictions":
        _evictions(visit, filters)
        return
    report = neighbours(visit.reader, filters)
    pairs, held = report.table("evictions"), report.table("occupancy")
    draw_coverage(report.coverage)
    if pairs.rows:
        lead(_verdict(visit, pairs.rows))
    again = url.link("misses", {"cause": "evicted"})
    links = {"recomputed_tokens": again, "recomputed_for_others": again}
    draw_figures(
        visit, report.figures, links | {"evicted_tokens": url.link("neighbours", {"show": "evictions"})}
    )
    if pairs.rows:
        _losses(visit, pairs.rows)
    behind = {"evicted_tokens": _evictions_of, "recomputed_tokens": _recomputed_by}
    draw_table(visit, pairs, keys=filled(pairs, "inferred"), links=behind)
    if held.rows:
        _occupancy(visit, held.rows)
    draw_table(visit, held)
    draw_notes(report)


def _verdict(visit: Visit, rows: Sequence[Row]) -> str:
    across = [row for row in rows if row["displaced_by"] not in (None, row["entity"]) and row["entity"]]
    if not across:
        return "No entity is known to have evicted another's state."
    worst = max(across, key=lambda row: (row["recomputed_tokens"], row["evicted_tokens"]))
    by, whose, engine = (words(visit, key, "text", worst) for key in ("displaced_by", "entity", "engine"))
    return (
        f"The noisiest neighbour is {by}. On {engine} it evicted {worst['evicted_tokens']:,} tokens of "
        f"{whose}, and {worst['recomputed_tokens']:,} had to be computed again."
    )


def _losses(visit: Visit, rows: Sequence[Row]) -> None:
    lost: Counter[tuple[str, str]] = Counter()
    whole: Counter[str] = Counter()
    for row in rows:
        by = {row["entity"]: _OWN, None: _UNTOLD}.get(row["displaced_by"], _OTHERS)
        name = words(visit, "entity", "text", row) if row["entity"] else "No owner"
        lost[name, by] += row["evicted_tokens"]
        whole[name] += row["evicted_tokens"]
    every = {_OWN: charts.BLUE, _OTHERS: charts.RED, _UNTOLD: charts.GREY}
    bars = [
        (name, by, lost[name, by]) for name, _ in whole.most_common(_BARS) for by in every if lost[name, by]
    ]
    markup.heading("Whose state was evicted")
    colours = {by: colour for by, colour in every.items() if any(bar[1] == by for bar in bars)}
    draw_bars(bars, colours, "tokens", "Evicted tokens by owner", stacked=True)


def _occupancy(visit: Visit, rows: Sequence[Row]) -> None:
    named = [
        (
            f"{words(visit, 'engine', 'text', row)}, replica {row['replica']}, {row['tier']}",
            words(visit, "owner", "text", row) if row["owner"] else "No owner",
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
    fullest = dict(caches.most_common(_BARS))
    held: Counter[tuple[str, str]] = Counter()
    for cache, owner, tokens in named:
        if cache in fullest:
            held[cache, owner if owner in colours else _REST] += tokens
    if len(owners) > len(colours):
        colours[_REST] = charts.GREY
    markup.heading("Who fills each cache")
    bars = [(*key, tokens) for key, tokens in held.items()]
    draw_bars(bars, colours, "tokens", "Resident tokens by cache and owner", stacked=True)


def _evictions_of(row: Row) -> str | None:
    chosen = {"show": "evictions", "owner": row["entity"], "engine": row["engine"]}
    return url.link("neighbours", chosen) if row["entity"] and row["evicted_tokens"] else None


def _recomputed_by(row: Row) -> str | None:
    chosen = {"cause": "evicted", "entity": row["entity"]}
    return url.link("misses", chosen) if row["entity"] and row["recomputed_tokens"] else None


def _evictions(visit: Visit, filters: Filters) -> None:
    owner, engine = url.value("owner") or None, url.value("engine") or None

    def ask(reader: Reader, page: Page) -> Report:
        return evictions_for_room(reader, filters, page, owner=owner, engine=engine)

    report = ask(visit.reader, page_of("evicted"))
    table = report.table("evicted")
    draw_coverage(report.coverage)
    whose = f" of {words(visit, 'owner', 'text', table.rows[0])}" if owner and table.rows else ""
    where = f" on {visit.engines.get(engine, engine)}" if engine else ""
    if table.rows:
        lead(f"All the state{whose} that was evicted to make room{where}.")
    onward(visit, {"Back to who evicted whom": url.link("neighbours")})
    draw_table(visit, table, ask=ask)
    draw_notes(report)


VIEW = View("neighbours", "Noisy neighbours", "Engineering", draw, order=7)
