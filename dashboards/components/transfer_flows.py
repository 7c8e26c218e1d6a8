"""Draws transfers as arrows from the owner's jurisdiction. Each arrow links to its transfers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

import streamlit as st

from dashboards.components import markup
from dashboards.components.drilldown import Row
from dashboards.components.layout import pluralize
from dashboards.components.markup import Html, sign, tag
from dashboards.components.page_context import PageContext

MAX_FLOWS = 12

_STYLE = """<style>
.cl-flows { display: grid; grid-template-columns: 11rem minmax(0, 1fr) 11rem;
  gap: 0.6rem 0.3rem; margin-top: 0.6rem; }
.cl-place { display: grid; place-content: center; padding: 0.4rem; text-align: center; font-weight: 600;
  border: 1px solid var(--cl-line); border-radius: 0.4rem; background: #8881; overflow-wrap: anywhere; }
.cl a.cl-flow { display: block; padding: 0.15rem 0 0.3rem; color: inherit;
  font-size: 0.9rem; text-align: center; }
.cl a.cl-flow:hover { background: #8881; }
.cl-arrow { height: calc(var(--cl-width) + 10px); background: var(--cl-blue); clip-path: polygon(0 5px,
  calc(100% - 16px) 5px, calc(100% - 16px) 0, 100% 50%, calc(100% - 16px) 100%,
  calc(100% - 16px) calc(100% - 5px), 0 calc(100% - 5px)); }
.cl-flow.cl-bad .cl-arrow {
  background: repeating-linear-gradient(270deg, var(--cl-red) 0 22px, #0000 22px 27px); }
</style>"""
_STATUS_LABELS = {"unpermitted": "without permission", "permitted": "permitted"}

FlowLink = Callable[[Mapping[str, str]], str]
"""Gives the URL of the transfers with a source, a target and a status."""


def draw_flows(context: PageContext, register: Sequence[Row], link: FlowLink) -> None:
    ways: defaultdict[tuple[str, str], defaultdict[str, Counter[str]]] = defaultdict(
        lambda: defaultdict(Counter)
    )
    for row in register:
        status = "permitted" if row["state"] == "permitted" else "unpermitted"
        ways[row["from_place"], row["to_place"]][status].update(
            tokens=row["tokens"], transfers=row["transfers"]
        )
    most = max(sums["tokens"] for flows in ways.values() for sums in flows.values()) or 1
    ranked = sorted(
        ways, key=lambda way: ("unpermitted" not in ways[way], -sum(s["tokens"] for s in ways[way].values()))
    )
    lanes: list[Html] = []
    for source, target in ranked[:MAX_FLOWS]:
        start, end = (context.places.get(each, each) for each in (source, target))
        arrows = (
            _arrow(
                status, sums, most, link({"source": source, "target": target, "status": status}), start, end
            )
            for status, sums in sorted(ways[source, target].items(), reverse=True)
        )
        lanes += [tag("div", start, css="cl-place"), tag("div", *arrows), tag("div", end, css="cl-place")]
    key = "From the owner's jurisdiction to the engine's or the recipient's. A thicker arrow is more tokens."
    if len(ways) > MAX_FLOWS:
        key += f" These are {MAX_FLOWS} of {len(ways)} flows. The register has them all."
    st.html(_STYLE)
    markup.show(
        tag("h2", "Flows between jurisdictions"),
        tag("p", key, css="cl-quiet"),
        tag("div", *lanes, css="cl-flows"),
    )


def _arrow(status: str, sums: Counter[str], most: int, href: str, start: str, end: str) -> Html:
    tone: markup.Tone = "good" if status == "permitted" else "bad"
    transfers, tokens = pluralize(sums["transfers"], "transfer"), pluralize(sums["tokens"], "token")
    words = f"{transfers} {_STATUS_LABELS[status]}, {tokens}"
    line = tag("div", css="cl-arrow", style=f"--cl-width:{3 + 17 * sums['tokens'] / most:.0f}px")
    named = f"{start} to {end}: {words}"
    return tag("a", sign(tone), words, line, href=href, css=f"cl-flow cl-{tone}", aria_label=named)
