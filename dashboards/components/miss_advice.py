"""What to do about each cause of a miss. A link is offered only if its page has something to show."""

from collections.abc import Callable

from dashboards.components import url
from dashboards.components.project_filter import link_with_project
from ledger.reports.model import Report


def advice_links(cause: str, misses: Callable[[], Report]) -> dict[str, str]:
    """Links by their labels, for a cause that some request had. `misses` gives the page's report."""
    match cause:
        case "changed_prefix":
            return {"Find the cache-busters": link_with_project("busters", {"run": 1})}
        case "evicted":
            return {"See who evicted whom": link_with_project("neighbours")}
        case "reuse_key_changed":
            return {"See the engines' contracts": url.link("engines", {"show": "contract"})}
        case "kill_switch":
            return {"See where reuse was paused": url.link("controls")}
        case "out_of_scope":
            return {"Try another way of sharing": link_with_project("what-if", {"run": 1})}
        case "flushed" if any(row["kind"] != "policy" for row in misses().table("marks").rows):
            return {"See the restarts, flushes and purges": f"{link_with_project('misses')}#marks-rows"}
    return {}
