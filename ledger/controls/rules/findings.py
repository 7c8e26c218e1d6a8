"""Trips a switch when violations come too fast."""

from collections.abc import Iterator

import msgspec

from ledger.controls.history import History
from ledger.controls.model import Aim, Trip
from ledger.controls.rules import EVIDENCE, FROM_ENGINES, Due, not_engines
from ledger.core.policy.model import FindingLimit
from ledger.core.times import END_OF_TIME_MS
from ledger.reading.reader import Reader

_GROUPS = {"entity": "coalesce(owner, consumer)", "engine": "engine", "all": "''"}


def due(reader: Reader, history: History, rule: FindingLimit) -> Iterator[Due]:
    """Only findings since the rule's last switch was turned back on count."""
    trip = Trip("finding_rate", rule.id)
    resets = {}
    for entry, _, _, act in history.switches:
        if act.trip == trip:
            ended = history.switched_on.get(entry)
            resets[act.aim.entity or act.aim.engine or ""] = ended.at if ended else END_OF_TIME_MS
    for row in reader.rows(
        f"""SELECT name, count(*) AS findings FROM (
            SELECT {_GROUPS[rule.per]} AS name, {EVIDENCE} FROM findings
            WHERE at_ms >= $since AND received_ms >= $since AND {FROM_ENGINES}
                AND certainty = 'violation' AND outcome = 'detected'
                AND (len($codes::VARCHAR[]) = 0 OR list_contains($codes::VARCHAR[], code))
        ) LEFT JOIN json_each($resets::JSON) AS resets ON name = resets.key
        WHERE name IS NOT NULL AND counted_ms > coalesce(resets.value::BIGINT, 0)
        GROUP BY name HAVING count(*) >= $most ORDER BY name""",
        since=max(reader.now - rule.within_s * 1000, history.rule_since("finding_limits", rule.id)),
        not_engines=not_engines(reader),
        codes=list(rule.codes),
        resets=msgspec.json.encode(resets).decode(),
        most=rule.findings,
    ):
        aim = Aim() if rule.per == "all" else Aim(**{rule.per: row["name"]})
        yield Due(aim, trip, f"{row['findings']:,} violations within {rule.within_s:,} s.")
