"""What a check found."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from ledger.core.errors import BadInput, CheckFailed, Unavailable

Status = Literal["ok", "warning", "fault"]
NAMED = 5


class Result(NamedTuple):
    check: str
    status: Status
    found: str
    mend: str | None = None


def guarded(check: str, mend: str, results: Iterator[Result]) -> Iterator[Result]:
    """An error in one check is its fault, and the others go on."""
    try:
        yield from results
    except (BadInput, CheckFailed, Unavailable, OSError) as error:
        yield Result(check, "fault", str(error), mend)


def some(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    rest = f" and {len(listed) - NAMED:,} more" if len(listed) > NAMED else ""
    return ", ".join(listed[:NAMED]) + rest
