"""A prompt as a bar of its segments, each split into what was reused, computed and blocked."""

from collections import Counter
from collections.abc import Collection

from dashboards.components.markup import Html, tag
from dashboards.components.page_context import PageContext
from ledger.reports.engineering.token_split import segment_token_split
from ledger.reports.model import Report

_OUTCOMES = {
    "reused": ("Reused from cache", "Served from the cache."),
    "computed": ("Computed", "The cache did not hold it."),
    "blocked": ("Blocked", "Computed because policy, a scope or a pause of reuse kept it from the cache."),
    "unknown": ("Not reported", "The engine did not say how much was cached."),
}
_VIOLATION_SIGN, _VOLATILE_SIGN = tag("b", "✕", css="cl-sign cl-bad"), tag("b", "!", css="cl-sign cl-warning")


def prompt_bar(context: PageContext, lineage: Report, volatile: Collection[int] = ()) -> list[Html]:
    """Widths are to scale. If a segment is too narrow for its label, the tooltip has it."""
    split, blocks = segment_token_split(lineage), []
    totals: Counter[str] = Counter()
    violating = {row["segment"] for row in lineage.table("sources").rows if row["violation"]}
    for row in lineage.table("segments").rows:
        index, kind = row["segment"], context.words("type", "text", row)
        totals.update(split[index])
        outcomes = ", ".join(
            f"{tokens:,} tokens {_OUTCOMES[key][0].lower()}" for key, tokens in split[index].items()
        )
        fill = (
            tag("div", css=f"cl-{key}", style=f"flex-grow:{count}") for key, count in split[index].items()
        )
        flag, style = [], f"flex-grow:{row['tokens']}"
        if index in violating or index in volatile:
            flag = [_VIOLATION_SIGN if index in violating else _VOLATILE_SIGN]
            outcomes += ", in violation of policy" if index in violating else ", and it keeps changing"
            style += ";min-width:2.6rem"
        label = tag("p", *flag, str(index), tag("span", f" {kind}"))
        title = f"Segment {index}, {kind}: {outcomes}"
        blocks.append(tag("div", tag("div", *fill, css="cl-fill"), label, title=title, style=style))
    legend = (
        tag("span", tag("span", css=f"cl-key cl-{key}"), f"{label}: {totals[key]:,} tokens", title=meaning)
        for key, (label, meaning) in _OUTCOMES.items()
        if totals[key]
    )
    return [tag("div", *blocks, css="cl-bar"), tag("p", *legend, css="cl-legend")]
