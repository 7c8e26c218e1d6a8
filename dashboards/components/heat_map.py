"""A heat map of exposed tokens by owner and recipient. Each cell is a link, and has its value as text."""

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
"""Gives the URL of a pair's exposures with the given verdict, or of all of them if the verdict is empty."""


def draw_heat_map(context: PageContext, pairs: Sequence[Row], link: PairLink) -> None:
    ranked = _ranked_entities(pairs)
    parties = sorted(ranked[:MAX_ENTITIES], key=lambda key: (key is None, _entity_name(context, key)))
    cells = {(row["owner"], row["consumer"]): row for row in pairs}
    most = max(row["tokens"] for row in pairs)
    head = (tag("th", _entity_name(context, each), scope="col") for each in parties)
    body = (
        tag(
            "tr",
            tag("th", _entity_name(context, owner), scope="row"),
            *(_cell(context, cells.get((owner, recipient)), most, link) for recipient in parties),
        )
        for owner in parties
    )
    grid = tag(
        "table",
        tag("thead", tag("tr", tag("th", "Owner ↓ Recipient →", css="cl-quiet"), *head)),
        tag("tbody", *body),
        css="cl-heat",
        aria_label="Heat map",
    )
    key = "Tokens reused; a stronger blue means more. Off the diagonal, one entity's data served another."
    if len(ranked) > MAX_ENTITIES:
        key += (
            f" These are {MAX_ENTITIES} of {len(ranked)} entities, violations first. "
            "The breakdown by owner and recipient has them all."
        )
    st.html(_STYLE)
    markup.show(tag("h2", "Whose data served whom"), tag("p", key, css="cl-quiet"), grid)


def _ranked_entities(pairs: Sequence[Row]) -> list[str | None]:
    """Ranks the parties to a violation first, then the parties to any reuse across entities."""
    worst = sorted(
        pairs, key=lambda row: (-row["violation_tokens"], row["owner"] == row["consumer"], -row["tokens"])
    )
    return list(dict.fromkeys(row[side] for row in worst for side in ("owner", "consumer")))


def _entity_name(context: PageContext, entity: str | None) -> str:
    return context.words("owner", "text", {"owner": entity})


def _cell(context: PageContext, row: Row | None, most: int, link: PairLink) -> Html:
    if row is None:
        return tag("td", tag("span", "\N{EN DASH}", css="cl-quiet", title="None recorded"))
    pair = f"of {_entity_name(context, row['owner'])} served {_entity_name(context, row['consumer'])}"
    lines = [tag("a", f"{row['tokens']:,}", href=link(row, ""), title=f"{row['tokens']:,} tokens {pair}")]
    flags: list[tuple[markup.Tone, str, str]] = [
        ("bad", "violation", "in violation"),
        ("warning", "undecided", "undecided"),
    ]
    flags = [each for each in flags if row[f"{each[1]}_tokens"]]
    for tone, verdict, words in flags:
        lines.append(tag("a", sign(tone), f"{row[f'{verdict}_tokens']:,} {words}", href=link(row, verdict)))
    # A squared log scale keeps a small cross-entity reuse visible beside millions of an entity's own.
    heat = 0.08 + 0.47 * (log1p(row["tokens"]) / log1p(most or 1)) ** 2
    return tag(
        "td", *lines, css=f"cl-flagged cl-{flags[0][0]}" if flags else "", style=f"--cl-heat:{heat:.0%}"
    )
