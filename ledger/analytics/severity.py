"""How serious a finding is. It is derived when reading, so no stored entry holds it."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

from cacheledger.core.scopes import Sensitivity

Severity = Literal["critical", "high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
SEVERITY_RULE = (
    "High if data reached another entity. Medium if it left its scope or jurisdiction, outlived its "
    "lifetime, or lacked a safeguard. One step up for confidential, personal or secret data, and one step "
    "down where the verdict is undecided. Low if it was prevented, or concerns only the counts."
)

_COUNTS, _SAFEGUARD, _MISPLACED, _OTHER_ENTITY = range(4)
_HARMS = {
    **dict.fromkeys(("cross_entity", "residency_consumer"), _OTHER_ENTITY),
    **dict.fromkeys(("contract_drift", "unlabelled", "writer_unknown", "widening", "credential"), _SAFEGUARD),
    **dict.fromkeys(("count_mismatch", "id_reused", "likely_overlap"), _COUNTS),
}
"""Any other code means that data was where it should not be, or for too long."""
_FIRST_STEP = {_OTHER_ENTITY: 1, _MISPLACED: 2, _SAFEGUARD: 2}
_SENSITIVITIES: tuple[str | None, ...] = (*reversed(get_args(Sensitivity)), None)
_SENSITIVE = ("confidential", "personal", "secret")


class FindingKind(NamedTuple):
    """The facts that decide a severity."""

    code: str
    sensitivity: str | None
    certainty: str = "violation"
    outcome: str = "detected"

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "FindingKind":
        return cls(*(row.get(name) for name in cls._fields))  # type: ignore[arg-type]

    @property
    def severity(self) -> Severity:
        if self.outcome == "prevented" or self._harm == _COUNTS:
            return "low"
        step = _FIRST_STEP[self._harm] - (self.sensitivity in _SENSITIVE) + (self.certainty == "unknown")
        return SEVERITIES[step]

    @property
    def rank(self) -> tuple[int | str, ...]:
        """Sorts the worst first. It also orders the kinds that have the same severity."""
        known = self.sensitivity if self.sensitivity in _SENSITIVITIES else None
        return (
            SEVERITIES.index(self.severity),
            self.outcome == "prevented",
            self.certainty == "unknown",
            -self._harm,
            _SENSITIVITIES.index(known),
            self.code,
        )

    @property
    def _harm(self) -> int:
        return _HARMS.get(self.code, _MISPLACED)
