"""What a check found."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from cacheledger.core.errors import BadInput, CheckFailed, Unavailable

CheckStatus = Literal["ok", "warning", "fault"]
MAX_NAMES_LISTED = 5


class CheckResult(NamedTuple):
    check: str
    status: CheckStatus
    found: str
    mend: str | None = None


def errors_as_faults(check: str, mend: str, results: Iterator[CheckResult]) -> Iterator[CheckResult]:
    """An error in one check is its fault, and the others go on."""
    try:
        yield from results
    except (BadInput, CheckFailed, Unavailable, OSError) as error:
        yield CheckResult(check, "fault", str(error), mend)


def abbreviate_list(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    rest = f" and {len(listed) - MAX_NAMES_LISTED:,} more" if len(listed) > MAX_NAMES_LISTED else ""
    return ", ".join(listed[:MAX_NAMES_LISTED]) + rest
