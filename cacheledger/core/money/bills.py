"""What a hosted provider says that it charged."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

_DATE_SUFFIX = re.compile(r"([-@]20\d\d-?\d\d-?\d\d|-latest)$")


class BilledCost(NamedTuple):
    """One line of a provider's cost export."""

    start: int
    end: int
    amount: Decimal
    """In the currency's major unit. A credit is negative."""
    currency: str
    model: str | None = None
    item: str | None = None
    """Names a charge that is not for tokens. With no model either, it is not itemised."""


def model_family(name: str) -> str:
    """The name by which sources are matched. A gateway adds a prefix, and a provider the snapshot's date."""
    return _DATE_SUFFIX.sub("", name.casefold().rpartition("/")[2].strip())


def near_miss_warnings(rated: Iterable[str], unrated: Iterable[str]) -> Iterator[str]:
    """Names each of the `unrated` models for which one of the `rated` has almost the same name."""
    by_family = {model_family(model): model for model in rated}
    for model in unrated:
        if similar := by_family.get(model_family(model)):
            yield f"The rate for {similar} does not price the traffic of {model}; add a row with that name."


def model_date(name: str) -> str | None:
    """The digits of the snapshot's date, if the name ends in one."""
    found = _DATE_SUFFIX.search(name.strip())
    return re.sub(r"\D", "", found[0] if found else "") or None
