"""A replica's request and token counters for each project, with a cap on the number of series."""

from collections.abc import Iterator

from prometheus_client.core import Metric

from cacheledger.core.events import Hit
from cacheledger.monitoring.metric_families import counter

MAX_PROJECTS = 200
"""The first projects that a tracker sees get their own labels, and later ones share `OTHER_PROJECTS`."""
OTHER_PROJECTS = ("(other)", "(other)")

_COUNTERS = {
    "requests": "Requests that looked in the cache, by project.",
    "prompt_tokens": "Prompt tokens, including cached ones, by project.",
    "cached_tokens": "Prompt tokens served from cache, by project.",
    "output_tokens": "Output tokens, by project.",
}


class ProjectMetrics:
    """One thread counts, and any other may collect."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, str], tuple[int, int, int, int]] = {}

    def count(self, hit: Hit) -> None:
        labels = hit.caller.entity or "", hit.caller.project or ""
        if labels not in self._totals and len(self._totals) >= MAX_PROJECTS:
            labels = OTHER_PROJECTS
        requests, prompt, cached, output = self._totals.get(labels, (0, 0, 0, 0))
        self._totals[labels] = (
            requests + 1,
            prompt + hit.prompt_tokens,
            cached + (hit.cached_tokens or 0),
            output + hit.output_tokens,
        )

    def collect(self) -> Iterator[Metric]:
        totals = self._totals.copy()
        for position, (name, help_text) in enumerate(_COUNTERS.items()):
            values = {labels: counts[position] for labels, counts in totals.items()}
            yield counter(f"engine_project_{name}", help_text, values, "entity", "project")
