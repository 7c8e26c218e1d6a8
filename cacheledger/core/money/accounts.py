"""Who pays for a provider's key, project or workspace, or a gateway's key or team, and from when."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cacheledger.core.entries import AdminAction
from cacheledger.core.events import FrozenValue, Instant, Name
from cacheledger.core.money.loads import remaining_rows


class AccountOwner(FrozenValue, frozen=True, kw_only=True):
    provider: Name | None = None
    """None stands for any provider."""
    account: Name
    effective: Instant = 0
    entity: Name
    project: Name | None = None

    @property
    def key(self) -> tuple[str, str, int]:
        """A later load replaces the row with the same key."""
        return self.provider or "", self.account.casefold(), self.effective


class AccountsLoaded(AdminAction, frozen=True, tag="accounts"):
    accounts: tuple[AccountOwner, ...]
    source: str
    removed: tuple[AccountOwner, ...] = ()


class AccountMap:
    """The result of all loads, given oldest first. Ids are compared in any letter case."""

    def __init__(self, loads: Iterable[AccountsLoaded] = ()) -> None:
        newest = remaining_rows((load.accounts, load.removed) for load in loads)
        self.accounts = [newest[key] for key in sorted(newest)]
        self._timelines: dict[tuple[str, str], list[AccountOwner]] = defaultdict(list)
        for row in self.accounts:
            self._timelines[row.key[:2]].append(row)

    def owner(self, providers: Sequence[str], ids: Iterable[str], at: int) -> AccountOwner | None:
        """Returns the row in force for the first id that has one, so give the narrowest id first."""
        for account in map(str.casefold, ids):
            for provider in (*providers, ""):
                timeline = self._timelines.get((provider, account), [])
                if started := bisect_right(timeline, at, key=lambda row: row.effective):
                    return timeline[started - 1]
        return None
