"""The projected tables: the query that makes each from the entries, and what a limited viewer sees of it.

To add a column, name its field in `ENTRY_SCHEMA`, select it in a table, and increase `SCHEMA_VERSION`.
The projections are then derived again. Timestamp columns end in `_ms`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

SCHEMA_VERSION = 17
PRIVATE = "private"
REUSE_PARTIES = ("consumer", "if(exposure, owner, NULL)", "if(exposure, writer_entity, NULL)")
"""Only the recipient may see a reuse of public state."""

_TEXT, _NUMBER = "VARCHAR", "BIGINT"


def _fields(texts: str = "", numbers: str = "", **others: object) -> dict[str, Any]:
    return dict.fromkeys(texts.split(), _TEXT) | dict.fromkeys(numbers.split(), _NUMBER) | others


_LABELS = _fields("type scope sensitivity owner person document", "ttl_s", subjects=[_TEXT])
LIST_METERS = ("input", "cache_write", "cache_read", "output", "other", "without_cache")
CACHE_LIFETIMES = ("5m", "30m", "1h", "12h")
ACCOUNT_IDS = ("organisation", "project", "key")

ENTRY_SCHEMA = _fields(
    "engine boot",
    "received replica policy",
    event=_fields(
        "kind request model status endpoint context consumer consumer_person writer writer_entity tier "
        "shared possible cause displaced_by origin mode route release process reason source digest",
        "at prompt_tokens cached_tokens cached_host cached_storage output_tokens first_token_us samples "
        "tool_calls segment start tokens writer_segment written_at since count first last position",
        caller=_fields("entity project agent population person api_key"),
        segments=[_fields("fingerprint", "tokens cached", labels=_LABELS | {"missing_ids": [_TEXT]})],
        misses=[_fields("cause detail", "segment tokens changed at")],
        labels=_LABELS,
        reuse_key=_TEXT,
        hosted=_fields(
            "provider service_tier region flag",
            "cache_write_tokens retention_s",
            aggregate=_fields("export", "until requests", batch="BOOLEAN"),
            account=_fields(" ".join(ACCOUNT_IDS)),
            cache_writes=_fields("", " ".join(CACHE_LIFETIMES)),
            price=_fields(" ".join(["source", "currency", *LIST_METERS])),
        ),
        entity=_TEXT,
        outcome=_TEXT,
        controls_version=_NUMBER,
        unconfirmed_since=_NUMBER,
        forks=_TEXT,
        restrictions=_TEXT,
        unstored=[_fields("owner sensitivity", "tokens")],
        contract=_TEXT,
        warnings=[_TEXT],
        salts_differ="BOOLEAN",
        decode_only="BOOLEAN",
    ),
    verdict=_fields(
        "owner_place engine_place consumer_place sensitivity",
        findings=[_fields("code certainty outcome place", "part", fields=[_TEXT])],
        transfers=[_fields("leg source target permission", "part")],
        sharing=[_TEXT],
    ),
)
"""The fields read from an entry. The table `entries` has the event's and the verdict's at the top level."""


def _sql_type(shape: Any) -> str:
    if isinstance(shape, dict):
        fields = ", ".join(f'"{name}" {_sql_type(inner)}' for name, inner in shape.items())
        return f"STRUCT({fields})"
    return f"{_sql_type(shape[0])}[]" if isinstance(shape, list) else str(shape)


ENTRY_COLUMNS = {name: _sql_type(shape) for name, shape in ENTRY_SCHEMA.items()}


def entries_sql(source: str, log: str, shift: str) -> str:
    """The query of the table `entries`, from a source with `ENTRY_COLUMNS` and each line's `ordinality`."""
    return f"""SELECT {log}::VARCHAR AS log, ordinality + {shift} AS entry, unnest(event), unnest(verdict),
        * EXCLUDE (event, verdict, ordinality) FROM {source}"""


class ProjectedTable(NamedTuple):
    condition: str | None
    """The SQL condition on the entries that the table is made from. None for `private`."""
    select: str | None
    """A query on `source`, which holds those entries."""
    sides: tuple[str, ...]
    """A limited viewer sees a row if any of these SQL expressions is one of its entities.

    If there are none, every viewer sees every row.
    """
    masked: Mapping[str, str] = {}
    """Maps a column to the party column that must be one of a limited viewer's entities for it to show."""

    @property
    def query(self) -> str:
        return f"WITH source AS NOT MATERIALIZED (FROM entries WHERE {self.condition}) {self.select}"


_COMMON_COLUMNS = """log, entry, "at" AS at_ms, engine, coalesce(replica, 0) AS replica, boot,
    coalesce(policy, 0) AS policy"""
_LABEL_COLUMNS = ", ".join(f"labels.{name} AS {name}" for name in _LABELS)
_TIER = "coalesce(tier, 'device') AS tier"
# A hosted request has no labels: its sender owns it, and its verdict gives its sensitivity.
_HOSTED_LABELS = {
    "owner": "CASE WHEN hosted IS NOT NULL THEN caller.entity END",
    "sensitivity": "sensitivity",
}
_LABEL_OR_HOSTED_COLUMNS = ", ".join(
    f"coalesce(labels.{name}, {_HOSTED_LABELS.get(name, 'NULL')}) AS {name}" for name in _LABELS
)
_PARTY_COLUMNS = f"""kind, request, segment, coalesce(tokens, prompt_tokens) AS tokens,
    {_LABEL_OR_HOSTED_COLUMNS},
    writer, writer_entity, coalesce(consumer, caller.entity, entity) AS consumer,
    coalesce(consumer_person, caller.person) AS consumer_person, owner_place, engine_place, consumer_place"""
_HOSTED_COLUMNS = ", ".join(
    [
        *(
            f"hosted.{name} AS {name}"
            for name in ("provider", "service_tier", "region", "retention_s", "flag", "cache_write_tokens")
        ),
        *(f"hosted.cache_writes['{name}'] AS cache_write_{name}" for name in CACHE_LIFETIMES),
        *(f"hosted.account.{name} AS account_{name}" for name in ACCOUNT_IDS),
        "hosted.price.source AS list_source, hosted.price.currency AS list_currency",
        *(
            f"""CASE WHEN hosted.price IS NOT NULL
                THEN coalesce(hosted.price.{name}, '0')::DECIMAL(38, 18) END AS list_{name}"""
            for name in LIST_METERS
        ),
    ]
)

_OWNER_MASKS = {"document": "owner", "subjects": "owner"}
_ALL_PARTIES = ("owner", "writer_entity", "consumer")
_PARTY_MASKS = _OWNER_MASKS | {"person": "writer_entity", "consumer_person": "consumer"}
_EVICTION_MASKS = {"person": "NULL"}  # An eviction does not name its writer's entity.


def _unstored_part_columns(item: str, place: str) -> str:
    """Returns the columns of a finding or transfer, which may refer to one unstored part of a decision."""
    part = f"unstored[{item}.part + 1]"
    return f"""* EXCLUDE ({item}, unstored) REPLACE (coalesce(owner, {part}.owner) AS owner,
        coalesce(sensitivity, {part}.sensitivity) AS sensitivity, coalesce(tokens, {part}.tokens) AS tokens,
        coalesce(owner_place, {item}.{place}) AS owner_place)"""


def _has_finding(condition: str) -> str:
    return f"coalesce(len([1 FOR f IN findings IF {condition}]) > 0, false)"


_HITS = f"""SELECT {_COMMON_COLUMNS}, received AS received_ms, request, model, caller.*,
    prompt_tokens, cached_tokens, coalesce(cached_host, 0) AS cached_host,
    coalesce(cached_storage, 0) AS cached_storage, coalesce(output_tokens, 0) AS output_tokens,
    first_token_us, coalesce(samples, 1) AS samples, coalesce(tool_calls, 0) AS tool_calls,
    coalesce(status, 'finished') AS status, endpoint, coalesce(context, 'signed') AS context,
    reuse_key, {_has_finding("f.code = 'count_mismatch'")} AS count_mismatch, {_HOSTED_COLUMNS}
FROM source"""
_SINGLE_HIT = "kind = 'hit' AND hosted.aggregate IS NULL"
_AGGREGATES = f"""SELECT hosted.aggregate.until AS until_ms, hosted.aggregate.requests AS requests,
    hosted.aggregate.export AS export, hosted.aggregate.batch AS batch, {_HITS.removeprefix("SELECT ")}"""

BILLED_HITS = "(SELECT *, 1 AS requests FROM hits UNION ALL SELECT *, 0 FROM decode_hits)"
"""An SQL source for sums of output or cost. A decode node's row is output only, and no request."""

SOFTWARE_SQL = "(contract ->> '$.settings.engine')"
"""For a row of `starts`: the engine's program and version, such as `vllm 0.35.0`, or NULL."""

FINDING_ID = """if(kind IN ('store', 'exposure'), hash(boot, request, writer, segment, code),
    hash(log, entry, code, owner, sensitivity))"""
"""Count findings by this. A segment that a writer stored in several chunks or tiers has a row for each."""

TABLES = {
    "hits": ProjectedTable(f"{_SINGLE_HIT} AND decode_only IS NOT TRUE", _HITS, ("entity",)),
    "aggregates": ProjectedTable(f"kind = 'hit' AND NOT ({_SINGLE_HIT})", _AGGREGATES, ("entity",)),
    "decode_hits": ProjectedTable("kind = 'hit' AND decode_only", _HITS, ("entity",)),
    "segments": ProjectedTable(
        "kind = 'hit'",
        f"""SELECT * EXCLUDE (labels), {_LABEL_COLUMNS}, labels.missing_ids AS missing_ids FROM (
            SELECT * EXCLUDE (part), part.labels AS labels, part.tokens AS tokens,
                coalesce(part.cached, 0) AS cached, part.fingerprint AS fingerprint
            FROM (
                SELECT {_COMMON_COLUMNS}, request, caller.entity AS entity,
                    unnest(range(len(segments))) AS segment, unnest(segments) AS part
                FROM source
            )
        )""",
        ("entity",),
        _OWNER_MASKS,
    ),
    # Summing `first_of_cause` or `first_of_detail` counts requests.
    "misses": ProjectedTable(
        f"{_SINGLE_HIT} AND cached_tokens < prompt_tokens",
        f"""SELECT * EXCLUDE (miss, uncached, types), miss.segment AS segment,
            types[miss.segment + 1] AS type,
            coalesce(miss.tokens, uncached) AS tokens, coalesce(miss.cause, 'unknown') AS cause,
            miss.detail AS detail, miss.changed AS changed, types[miss.changed + 1] AS changed_type,
            miss."at" AS when_ms,
            (row_number() OVER (PARTITION BY entry, cause) = 1)::INT AS first_of_cause,
            (row_number() OVER (PARTITION BY entry, cause, detail, changed) = 1)::INT AS first_of_detail
        FROM (
            SELECT {_COMMON_COLUMNS}, request, caller.entity AS entity, caller.project AS project, model,
                hosted IS NOT NULL AS hosted, prompt_tokens - cached_tokens AS uncached,
                [part.labels.type FOR part IN segments] AS types,
                unnest(if(list_sum([each.tokens FOR each IN misses]) = uncached, misses, [NULL])) AS miss
            FROM source
        )""",
        ("entity",),
    ),
    "reuses": ProjectedTable(
        "kind IN ('reuse', 'exposure')",
        f"""SELECT {_COMMON_COLUMNS}, received AS received_ms,
            kind = 'exposure' AS exposure, request, segment, start, tokens,
            {_LABEL_COLUMNS}, consumer, consumer_person, writer, writer_entity, writer_segment,
            written_at AS written_ms, {_TIER}, coalesce(shared, 'public') AS shared, possible,
            coalesce(salts_differ, false) AS salts_differ, owner_place, engine_place, consumer_place, sharing,
            {_has_finding("f.certainty = 'violation'")} AS violation,
            {_has_finding("f.certainty = 'unknown'")} AS undecided,
            {_has_finding("f.certainty = 'violation' AND f.code IN ('out_of_scope', 'cross_entity')")}
                AS out_of_scope
        FROM source""",
        REUSE_PARTIES,
        _PARTY_MASKS,
    ),
    "stores": ProjectedTable(
        "kind = 'store'",
        f"""SELECT {_COMMON_COLUMNS}, writer, segment, start, tokens, {_LABEL_COLUMNS}, {_TIER},
            writer_entity, owner_place, engine_place
        FROM source""",
        ("owner",),
        {"person": "writer_entity"},
    ),
    "evictions": ProjectedTable(
        "kind = 'eviction'",
        f"""SELECT {_COMMON_COLUMNS}, writer, segment, start, tokens, {_LABEL_COLUMNS}, {_TIER},
            cause, written_at AS written_ms, displaced_by
        FROM source""",
        ("owner",),
        _EVICTION_MASKS,
    ),
    "findings": ProjectedTable(
        "findings IS NOT NULL",
        f"""SELECT {_unstored_part_columns("finding", "place")},
            finding.code AS code, finding.certainty AS certainty,
            coalesce(finding.outcome, 'detected') AS outcome, finding.fields AS fields
        FROM (SELECT {_COMMON_COLUMNS}, received AS received_ms,
            {_PARTY_COLUMNS}, unstored, unnest(findings) AS finding
            FROM source)""",
        _ALL_PARTIES,
        _PARTY_MASKS,
    ),
    "transfers": ProjectedTable(
        "transfers IS NOT NULL",
        f"""SELECT {_unstored_part_columns("transfer", "source")}, transfer.* EXCLUDE (part)
        FROM (SELECT {_COMMON_COLUMNS}, {_PARTY_COLUMNS}, unstored, unnest(transfers) AS transfer
            FROM source)""",
        _ALL_PARTIES,
        _PARTY_MASKS,
    ),
    "decisions": ProjectedTable(
        "kind = 'decision'",
        f"""SELECT {_COMMON_COLUMNS}, request, entity, outcome, controls_version, forks, restrictions,
            unstored, unconfirmed_since AS unconfirmed_since_ms FROM source""",
        ("entity",),
    ),
    # Every report's coverage reads these, so they are kept apart from the many other decisions.
    "outage_decisions": ProjectedTable(
        """kind = 'decision' AND (unconfirmed_since IS NOT NULL
            OR list_contains(restrictions ->> '$[*].cause', 'stale_controls'))""",
        f"""SELECT {_COMMON_COLUMNS}, entity,
            CASE WHEN unconfirmed_since IS NULL THEN 'stale' ELSE 'grace' END AS status FROM source""",
        ("entity",),
    ),
    "starts": ProjectedTable(
        "kind = 'start'",
        f"""SELECT {_COMMON_COLUMNS}, origin, mode, route, release, process, warnings, contract,
            contract ->> 'model' AS model, coalesce((contract ->> 'page_size')::BIGINT, 1) AS page_size,
            (contract ->> 'capacity_tokens')::BIGINT AS capacity_tokens,
            (contract ->> 'kv_bytes_per_token')::BIGINT AS kv_bytes_per_token
        FROM source""",
        (),
    ),
    "notices": ProjectedTable(
        "kind IN ('stop', 'loss', 'gap', 'gap_closed', 'conflict', 'set_aside')",
        f"""SELECT {_COMMON_COLUMNS}, kind, since AS since_ms,
            coalesce("count", "last" - "first" + 1) AS events,
            "first" AS first_sequence, "last" AS last_sequence, reason, source, position, digest
        FROM source""",
        (),
    ),
    PRIVATE: ProjectedTable(None, None, ("entity",)),
}
