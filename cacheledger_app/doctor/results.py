"""The result of a check, and helpers that the checks share."""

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
    """How to fix it. The names of these fields are keys of `doctor --json`."""


def errors_as_faults(check: str, advice: str, results: Iterator[CheckResult]) -> Iterator[CheckResult]:
    """Reports an error in a check as a fault, so that the other checks still run."""
    try:
        yield from results
    except (BadInput, CheckFailed, Unavailable, OSError) as error:
        yield CheckResult(check, "fault", str(error), advice)


def abbreviate_list(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    rest = f" and {len(listed) - MAX_NAMES_LISTED:,} more" if len(listed) > MAX_NAMES_LISTED else ""
    return ", ".join(listed[:MAX_NAMES_LISTED]) + rest
