"""Groups findings by cause. A case is derived, and its id is a hash of its cause and parties alone."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from cacheledger.core.errors import NotFound
from cacheledger.core.policy.model import CaseRules
from cacheledger.core.times import DAY_MS
from ledger.access import EVERYONE
from ledger.analytics.projections.tables import FINDING_ID
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.residency import residency_findings
from ledger.analytics.severity import FindingKind
from ledger.ledger import Ledger
from ledger.store.expiries import EntriesExpired


class CaseKey(NamedTuple):
    """What the findings of one case have in common. A party with no part in the cause is None."""

    cause: str
    certainty: str
    outcome: str
    engine: str | None
    owner: str | None
    writer_entity: str | None
    consumer: str | None

    @property
    def id(self) -> str:
        return "c-" + sha256(json.dumps(self).encode()).hexdigest()[:12]

    @property
    def parties(self) -> set[str]:
        return {each for each in (self.owner, self.writer_entity, self.consumer) if each}


class Case(NamedTuple):
    """`findings`, `guessing` and `worst` cover all time, and the others the period that was asked for."""

    key: CaseKey
    findings: int
    guessing: bool
    codes: dict[str, int]
    served_tokens: int
    stored_tokens: int
    first_ms: int | None
    last_ms: int | None
    worst: FindingKind
    """The kind of its most severe finding."""


class GroupedFindings(NamedTuple):
    cases: list[Case]
    chance: list[Case]
    """Chance overlaps, under the cause that they would otherwise have."""
    withheld: int
    """The number of findings that name the viewer's entities, in cases that the viewer may not see."""


_KEY_COLUMNS = ", ".join(CaseKey._fields)
_GROUP_COLUMNS = (
    "code",
    *CaseKey._fields[1:],
    "sensitivity",
    "owner_place",
    "engine_place",
    "consumer_place",
)
_FINDINGS_WITH_CAUSE = f"""
named AS NOT MATERIALIZED (
    SELECT *, CASE
        WHEN certainty = 'unknown' AND (code = 'cross_entity'
            OR (code LIKE 'residency%' AND owner IS NULL)
            OR (code = 'residency_consumer' AND consumer IS NULL)) THEN 'unlabelled'
        WHEN code IN ('out_of_scope', 'cross_entity', 'salt_ignored') THEN 'isolation'
        WHEN code LIKE 'residency%' AND code <> 'residency_consumer' THEN 'residency'
        ELSE code END AS cause, [owner, writer_entity, consumer] AS named,
        {FINDING_ID} AS id
    FROM findings
), keyed AS NOT MATERIALIZED (
    SELECT * REPLACE (
        CASE WHEN cause NOT IN ('unlabelled', 'writer_unknown') THEN owner END AS owner,
        CASE WHEN cause = 'isolation' THEN writer_entity END AS writer_entity,
        CASE WHEN cause NOT IN ('unlabelled', 'writer_unknown', 'residency', 'tier_forbidden')
            THEN consumer END AS consumer)
    FROM named
), shared_tokens AS (
    -- The newest writer is the one whose state the request matched furthest into.
    SELECT request, certainty, owner, writer_entity, consumer, consumer_person, policy, at_ms,
        max(writer) AS writer, bool_or(code = 'salt_ignored') AS salted,
        sum(tokens) FILTER (code <> 'salt_ignored')::BIGINT AS tokens
    FROM keyed WHERE cause = 'isolation' GROUP BY ALL
), growth AS (
    SELECT *, tokens > coalesce(max(tokens) OVER (PARTITION BY consumer, consumer_person, writer
        ORDER BY at_ms, request ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS longest
    FROM shared_tokens
), probes AS (
    SELECT consumer, consumer_person, writer FROM growth WHERE longest GROUP BY ALL
    HAVING count(*) >= min(($guesses::BIGINT[])[policy + 1])
), marked AS (
    SELECT g.request, g.certainty, g.owner, g.writer_entity, bool_or(p.writer IS NOT NULL) AS guess
    FROM shared_tokens g LEFT JOIN probes p ON g.writer = p.writer
        AND g.consumer IS NOT DISTINCT FROM p.consumer
        AND g.consumer_person IS NOT DISTINCT FROM p.consumer_person
    WHERE p.writer IS NOT NULL OR (NOT salted AND tokens <= ($chance_tokens::BIGINT[])[policy + 1])
    GROUP BY ALL
), caused AS (
    SELECT k.*, coalesce(m.guess, false) AS guess, coalesce(NOT m.guess, false) AS chance
    FROM keyed k LEFT JOIN (SELECT *, 'isolation' AS cause FROM marked) m
        ON k.request = m.request AND k.cause = m.cause AND k.certainty = m.certainty
        AND k.owner IS NOT DISTINCT FROM m.owner AND k.writer_entity IS NOT DISTINCT FROM m.writer_entity
)"""


def group_findings(reader: LedgerReader, filters: Filters = NO_FILTERS) -> GroupedFindings:
    """Every case of the viewer's that names a chosen entity, even if it has no finding in the period.

    It reads all entities: a case is the same for every viewer, and detecting guessing needs both parties'
    handles.
    """
    limit, chosen = reader.viewer.entities, filters.entity_condition("named[1]", "named[2]", "named[3]")
    within = f"FILTER ({filters.where()} AND {chosen})"
    with reader.unrestricted() as whole:
        rows = whole.rows(
            f"""WITH {_FINDINGS_WITH_CAUSE}
            SELECT {_KEY_COLUMNS}, chance, code, kind, count(DISTINCT id) AS ever,
                list(DISTINCT sensitivity) AS sensitivities,
                bool_or(guess) AS guessing, bool_or({chosen}) AS chosen,
                count(DISTINCT id) FILTER ({filters.where()} AND {chosen}
                    AND list_has_any(named, $limit::VARCHAR[])) AS viewers,
                count(DISTINCT id) {within} AS findings, coalesce(sum(tokens) {within}, 0) AS tokens,
                min(at_ms) {within} AS first_ms, max(at_ms) {within} AS last_ms
            FROM caused GROUP BY {_KEY_COLUMNS}, chance, code, kind""",
            filters,
            limit=sorted(limit or ()),
            **_thresholds_by_policy(whole),
        )
        rows += _ledger_residency_rows(whole, filters)
    by_cause, withheld = defaultdict(list), 0
    for row in rows:
        key = CaseKey(*(row[name] for name in CaseKey._fields))
        if limit is None or key.parties & limit:
            by_cause[key, row["chance"]].append(row)
        else:
            withheld += row["viewers"]
    found, expired = GroupedFindings([], [], withheld), _expired_findings(reader)
    for (key, chance), case_rows in by_cause.items():
        if any(row["chosen"] for row in case_rows):
            case = _build_case(key, case_rows, 0 if chance else expired[key.id])
            (found.chance if chance else found.cases).append(case)
    return found


def is_only_chance(reader: LedgerReader, filters: Filters, group: Mapping[str, Any]) -> bool:
    """Whether each finding of a group that the viewer may see is a chance overlap, and so in no case.

    It reads the findings only if the group's sums leave that open.
    """
    thresholds = _thresholds_by_policy(reader)
    if group["code"] not in ("out_of_scope", "cross_entity"):
        return False
    if (group["tokens"] or 0) > group["entries"] * max(thresholds["chance_tokens"]):
        return False
    same = " AND ".join(f"{name} IS NOT DISTINCT FROM ${name}::VARCHAR" for name in _GROUP_COLUMNS)
    with reader.unrestricted() as whole:
        found = whole.row(
            f"""WITH {_FINDINGS_WITH_CAUSE} SELECT count(DISTINCT id) AS findings
            FROM caused WHERE chance AND {filters.where()} AND {same}""",
            filters,
            **{name: group[name] for name in _GROUP_COLUMNS},
            **thresholds,
        )
    return bool(found["findings"] >= group["findings"])


def findings_expiring(ledger: Ledger, sizes: Mapping[str, int]) -> dict[str, int]:
    """By how much each case's count would fall without each log's first `sizes` entries.

    A resolved case reopens when its count grows, so the count must not fall.
    """
    sql = f"""WITH {_FINDINGS_WITH_CAUSE} SELECT {_KEY_COLUMNS}, count(DISTINCT id) AS findings
        FROM caused WHERE NOT chance GROUP BY {_KEY_COLUMNS}, code, kind"""
    counts: Counter[str] = Counter()
    with LedgerReader(ledger, EVERYONE) as reader:
        for sign, after in ((1, None), (-1, sizes)):
            with reader.scan_arrivals(after=after):
                for row in reader.rows(sql, **_thresholds_by_policy(reader)):
                    counts[CaseKey(*(row[name] for name in CaseKey._fields)).id] += sign * row["findings"]
    return {case: count for case, count in counts.items() if count}


def _expired_findings(reader: LedgerReader) -> Counter[str]:
    expired: Counter[str] = Counter()
    for each in reader.ledger.admin_actions(EntriesExpired) if reader.snapshot.expiry.sizes else ():
        expired.update(each.act.case_findings)
    return expired


def find_case(reader: LedgerReader, case_id: str) -> Case:
    wanted = case_id.strip().lower()
    for case in group_findings(reader).cases:
        if wanted in (case.key.id, case.key.id.removeprefix("c-")):
            return case
    raise NotFound(f"there is no case {case_id!r}")


def query_case_findings(
    reader: LedgerReader, key: CaseKey, select: str, **values: object
) -> list[dict[str, Any]]:
    """Queries `members`, the case's findings of all entities. The caller applies the viewer's limit."""
    same = " AND ".join(f"{name} IS NOT DISTINCT FROM ${name}::VARCHAR" for name in CaseKey._fields)
    with reader.unrestricted() as whole:
        sql = f"WITH {_FINDINGS_WITH_CAUSE}, members AS (FROM caused WHERE {same} AND NOT chance) {select}"
        return whole.rows(sql, **key._asdict(), **_thresholds_by_policy(whole), **values)


def _ledger_residency_rows(reader: LedgerReader, filters: Filters) -> Iterator[dict[str, Any]]:
    """Each day that the ledger is in a forbidden jurisdiction counts as a finding, and reopens the case."""
    period = filters.period
    for found in residency_findings(reader, Filters(entities=filters.entities)):
        first, last = found["first_ms"], found["last_ms"]
        yield (
            dict.fromkeys(CaseKey._fields)
            | found
            | {
                "cause": found["code"],
                "kind": None,
                "chance": False,
                "chosen": True,
                "viewers": 0,
                "sensitivities": [None],
                "guessing": False,
                "ever": last // DAY_MS - first // DAY_MS + 1,
                "findings": int(period.overlaps(first, last)),
                "first_ms": max(first, period.start),
                "last_ms": min(last, period.end - 1),
            }
        )


def _thresholds_by_policy(reader: LedgerReader) -> dict[str, Any]:
    """The case thresholds of each policy version, so that a later threshold makes no case vanish."""
    rules = [CaseRules(), *(each.policy.cases for each in reader.ledger.policies().versions)]
    return {name: [getattr(each, name) for each in rules] for name in ("chance_tokens", "guesses")}


def _build_case(key: CaseKey, rows: list[dict[str, Any]], expired: int) -> Case:
    codes: Counter[str] = Counter()
    for row in rows:
        codes[row["code"]] += row["findings"]

    def tokens(kind: str) -> int:
        """One entry may have findings of several codes, but never both of the two that are merged here."""
        by_code: Counter[str] = Counter()
        for row in rows:
            if row["kind"] == kind:
                by_code[row["code"].replace("cross_entity", "out_of_scope")] += row["tokens"]
        return max(by_code.values(), default=0)

    kinds = (
        FindingKind(row["code"], each, key.certainty, key.outcome)
        for row in rows
        for each in row["sensitivities"]
    )
    times = [row[end] for row in rows if row["findings"] for end in ("first_ms", "last_ms")]
    return Case(
        key,
        sum(row["ever"] for row in rows) + expired,
        any(row["guessing"] for row in rows),
        dict(sorted((+codes).items())),
        tokens("exposure"),
        tokens("store"),
        min(times, default=None),
        max(times, default=None),
        min(kinds, key=lambda kind: kind.rank),
    )
