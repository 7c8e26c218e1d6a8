"""Exposed tokens by owner and consumer. Every cell is a link, and says in words what its colour does."""

from collections.abc import Callable, Sequence
from math import log1p

import streamlit as st

from dashboards.components import markup
from dashboards.components.drilldown import Row
from dashboards.components.markup import Html, sign, tag
from dashboards.components.page_context import PageContext

MAX_ENTITIES = 8
"""As many columns as fit 1280 px with whole names."""

_STYLE = """<style>
.cl table.cl-heat { table-layout: fixed; border-collapse: separate; border-spacing: 3px; }
.cl .cl-heat th { border: 0; overflow-wrap: anywhere; line-height: 1.25; }
.cl .cl-heat thead th + th { text-align: center; }
.cl .cl-heat tbody th { vertical-align: middle; }
.cl .cl-heat tbody tr:hover { background: none; }
.cl .cl-heat td { border: 0; border-radius: 0.3rem; padding: 0.2rem; height: 3.4rem; text-align: center;
  vertical-align: middle; background: color-mix(in srgb, #1a86c7 var(--cl-heat, 0%), #8881); }
.cl .cl-heat td.cl-flagged { box-shadow: inset 0 0 0 2px var(--cl-tone); }
.cl .cl-heat a { display: block; color: inherit; font-weight: 600; }
.cl .cl-heat a + a { font-weight: 400; font-size: 0.8rem; }
</style>"""

PairLink = Callable[[Row, str], str]
"""To a pair's exposures: those of the given verdict, or all for an empty one."""


def draw_heat_map(visit: PageContext, pairs: Sequence[Row], link: PairLink) -> None:
    ranked = _ranked_entities(pairs)
    parties = sorted(ranked[:MAX_ENTITIES], key=lambda key: (key is None, _entity_name(visit, key)))
    cells = {(row["owner"], row["consumer"]): row for row in pairs}
    most = max(row["tokens"] for row in pairs)
    head = (tag("th", _entity_name(visit, each), scope="col") for each in parties)
    body = (
        tag(
            "tr",
            tag("th", _entity_name(visit, owner), scope="row"),
            *(_cell(visit, cells.get((owner, consumer)), most, link) for consumer in parties),
        )
        for owner in parties
    )
    grid = tag(
        "table",
        tag("thead", tag("tr", tag("th", "Owner ↓ Consumer →", css="cl-quiet"), *head)),
        tag("tbody", *body),
        css="cl-heat",
        aria_label="Heat map",
    )
    key = "Exposed tokens; a stronger blue is more. Off the diagonal, one entity's state served another."
    if len(ranked) > MAX_ENTITIES:
        key += (
            f" These are {MAX_ENTITIES} of {len(ranked)} entities, violations first. "
            "The breakdown by owner and consumer has them all."
        )
    st.html(_STYLE)
    markup.show(tag("h2", "Whose state served whom"), tag("p", key, css="cl-quiet"), grid)


def _ranked_entities(pairs: Sequence[Row]) -> list[str | None]:
    """Both sides of a violation come before any quiet entity, and those of a crossing before the rest."""
    worst = sorted(
        pairs, key=lambda row: (-row["violation_tokens"], row["owner"] == row["consumer"], -row["tokens"])
    )
    return list(dict.fromkeys(row[side] for row in worst for side in ("owner", "consumer")))


def _entity_name(visit: PageContext, entity: str | None) -> str:
    return visit.words("owner", "text", {"owner": entity})


def _cell(visit: PageContext, row: Row | None, most: int, link: PairLink) -> Html:
    if row is None:
        return tag("td", tag("span", "\N{EN DASH}", css="cl-quiet", title="None recorded"))
    pair = f"of {_entity_name(visit, row['owner'])} served {_entity_name(visit, row['consumer'])}"
    lines = [tag("a", f"{row['tokens']:,}", href=link(row, ""), title=f"{row['tokens']:,} tokens {pair}")]
    flags: list[tuple[markup.Tone, str, str]] = [
        ("bad", "violation", "in violation"),
        ("warning", "undecided", "undecided"),
    ]
    flags = [each for each in flags if row[f"{each[1]}_tokens"]]
    for tone, verdict, words in flags:
        lines.append(tag("a", sign(tone), f"{row[f'{verdict}_tokens']:,} {words}", href=link(row, verdict)))
    # Squared logarithms keep a small crossing in sight beside millions of an entity's own reuses.
    heat = 0.08 + 0.47 * (log1p(row["tokens"]) / log1p(most or 1)) ** 2
    return tag(
        "td", *lines, css=f"cl-flagged cl-{flags[0][0]}" if flags else "", style=f"--cl-heat:{heat:.0%}"
    )
