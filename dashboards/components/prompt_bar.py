"""A prompt as a bar of its segments, each split into what was reused, computed and blocked."""

from collections import Counter
from collections.abc import Collection

from dashboards.components.cells import words
from dashboards.components.markup import Html, tag
from dashboards.components.page_context import PageContext
from ledger.reports.model import Report

_OUTCOMES = {
    "reused": ("Reused from cache", "Served from the cache."),
    "computed": ("Computed", "The cache did not hold it."),
    "blocked": ("Blocked", "Computed because policy, a scope or a switch kept it from the cache."),
    "unknown": ("Not reported", "The engine did not say how much was cached."),
}
_VIOLATION_SIGN, _VOLATILE_SIGN = tag("b", "✕", css="cl-sign cl-bad"), tag("b", "!", css="cl-sign cl-warning")
_BLOCKING = ("out_of_scope", "kill_switch")


def segment_token_split(lineage: Report) -> dict[int, dict[str, int]]:
    """Each segment's tokens by what became of them. They add up to its length, and none is zero."""
    barred = [step["segment"] for step in lineage.table("decision").rows if not step["kept"]]
    withheld: Counter[int] = Counter()
    for miss in lineage.table("misses").rows:
        withheld[miss["segment"]] += miss["tokens"] if miss["cause"] in _BLOCKING else 0
    found = {}
    for row in lineage.table("segments").rows:
        place, computed = row["segment"], row["computed"]
        if row["reused"] is None:
            split = {"unknown": row["tokens"]}
        else:
            blocked = computed if barred and place >= min(barred) else min(computed, withheld[place])
            split = {"reused": row["reused"], "blocked": blocked, "computed": computed - blocked}
        found[place] = {share: tokens for share, tokens in split.items() if tokens > 0}
    return found


def prompt_bar(visit: PageContext, lineage: Report, volatile: Collection[int] = ()) -> list[Html]:
    """Widths are to scale. A segment too narrow for its label has it on hover."""
    split, blocks = segment_token_split(lineage), []
    totals: Counter[str] = Counter()
    wrong = {row["segment"] for row in lineage.table("sources").rows if row["violation"]}
    for row in lineage.table("segments").rows:
        place, kind = row["segment"], words(visit, "type", "text", row)
        totals.update(split[place])
        told = ", ".join(
            f"{tokens:,} tokens {_OUTCOMES[key][0].lower()}" for key, tokens in split[place].items()
        )
        fill = (
            tag("div", css=f"cl-{key}", style=f"flex-grow:{count}") for key, count in split[place].items()
        )
        flag, style = [], f"flex-grow:{row['tokens']}"
        if place in wrong or place in volatile:
            flag = [_VIOLATION_SIGN if place in wrong else _VOLATILE_SIGN]
            told += ", in violation of policy" if place in wrong else ", and it keeps changing"
            style += ";min-width:2.6rem"
        label = tag("p", *flag, str(place), tag("span", f" {kind}"))
        title = f"Segment {place}, {kind}: {told}"
        blocks.append(tag("div", tag("div", *fill, css="cl-fill"), label, title=title, style=style))
    legend = (
        tag("span", tag("span", css=f"cl-key cl-{key}"), f"{label}: {totals[key]:,} tokens", title=meaning)
        for key, (label, meaning) in _OUTCOMES.items()
        if totals[key]
    )
    return [tag("div", *blocks, css="cl-bar"), tag("p", *legend, css="cl-legend")]
