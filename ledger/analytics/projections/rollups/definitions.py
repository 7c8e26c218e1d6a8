"""What each roll-up sums. Each Parquet file sums only its own entries, so a query must sum again."""

from collections.abc import Mapping
from string import Formatter
from typing import NamedTuple

from cacheledger.core.times import DAY_MS, HOUR_MS
from ledger.analytics.projections.tables import ACCOUNT_IDS, CACHE_LIFETIMES, LIST_METERS, REUSE_PARTIES

QUARTER_MS = HOUR_MS // 4
"""Every time zone's midnight falls on a quarter of an hour."""
GRAINS = {"quarter": QUARTER_MS, "hour": HOUR_MS, "day": DAY_MS}

_WIDE = "DECIMAL(38, 0)"


class RollUp(NamedTuple):
    rows: str
    """A query of `at_ms`, the keys and the measures, on event tables or matched tables named in braces.

    `{grain}` is 1 where the rows stand for themselves, and otherwise the finest grain.
    """
    keys: str
    sums: str
    """A group whose sums are all zero is left out."""
    sides: tuple[str, ...]
    """As in `ProjectedTable`."""
    least: str = ""
    greatest: str = ""
    types: Mapping[str, str] = {}
    """The type of each sum that is not a BIGINT."""
    grains: tuple[str, ...] = tuple(GRAINS)
    """The finest first."""

    @property
    def sources(self) -> set[str]:
        return {name for _, name, _, _ in Formatter().parse(self.rows) if name and name != "grain"}

    @property
    def columns(self) -> str:
        return ", ".join(f"at_ms {self.keys} {self.sums} {self.least} {self.greatest}".split())

    def sum_sql(self, source: str, grain_ms: int) -> str:
        measures = [
            *(f"sum({name})::{self.types.get(name, 'BIGINT')} AS {name}" for name in self.sums.split()),
            *(f"min({name}) AS {name}" for name in self.least.split()),
            *(f"max({name}) AS {name}" for name in self.greatest.split()),
        ]
        keys = ", ".join(self.keys.split())
        return f"""FROM (
            SELECT at_ms // {grain_ms} * {grain_ms} AS at_ms, {keys}, {", ".join(measures)}
            FROM {source} GROUP BY ALL
        ) WHERE {" OR ".join(f"{name} <> 0" for name in self.sums.split())} ORDER BY at_ms"""


PAYER_KEYS = "entity project agent population model engine"
USAGE_SUMS = "requests tool_calls device host storage written input output"
ACCOUNT_KEYS = " ".join(f"account_{name}" for name in ACCOUNT_IDS)
HOSTED_SUMS = {
    "requests": "1",
    "tool_calls": "tool_calls",
    "prompt": "prompt_tokens",
    "cache_read": "read",
    "cache_write": "least(coalesce(cache_write_tokens, 0), prompt_tokens - read)",
    "output": "output_tokens",
    **{f"write_{lifetime}": f"coalesce(cache_write_{lifetime}, 0)" for lifetime in CACHE_LIFETIMES},
    **{f"list_{meter}": f"list_{meter}" for meter in LIST_METERS},
}
FINDING_KEYS = """code certainty outcome fields owner writer_entity consumer engine
    owner_place engine_place consumer_place sensitivity"""

_TIMES = "at_ms AS first_ms, at_ms AS last_ms"
_AGES = "at_ms - written_ms AS longest_ms, written_ms AS first_written_ms, written_ms AS last_written_ms"
_LABELS = "owner sensitivity engine tier type scope ttl_s"
_ALL_PARTIES = ("owner", "writer_entity", "consumer")
_DAILY = ("day",)
_STORAGE = "SELECT *, change * at_ms AS moment FROM {storage_changes}"
_STORAGE_TYPES = {"change": _WIDE, "moment": _WIDE}
_NAMED_ENTITIES = " UNION ALL ".join(
    [
        "SELECT at_ms, entity FROM {hits}",
        "SELECT at_ms, entity FROM {aggregates}",
        "SELECT at_ms, entity FROM {decisions}",
        "SELECT at_ms, consumer FROM {reuses} WHERE consumer IS NOT NULL",
        *(
            f"SELECT at_ms, owner FROM {{{table}}} WHERE sensitivity <> 'public'"
            for table in ("segments", "stores", "evictions", "reuses")
        ),
    ]
)

ROLL_UPS = {
    # A decode node's hit is output only, and no request. Only imported usage names its boot.
    "traffic": RollUp(
        f"""SELECT * REPLACE (if(provider IS NULL, NULL, boot) AS boot,
            if(cached_tokens > prompt_tokens, prompt_tokens,
            cached_tokens) AS cached_tokens),
            cached_tokens IS NOT NULL AS cached_known, provider IS NOT NULL AS hosted, 1 AS hits,
            false AS aggregate,
            (NOT decode_only)::INT AS requests, {_TIMES}
        FROM (SELECT *, false AS decode_only FROM {{hits}} UNION ALL SELECT *, true FROM {{decode_hits}})""",
        "entity project model engine policy boot hosted aggregate decode_only cached_known count_mismatch",
        "hits requests prompt_tokens cached_tokens output_tokens",
        ("entity",),
        "first_ms",
        "last_ms",
    ),
    "usage": RollUp("FROM {metered_tokens}", f"{PAYER_KEYS} route", USAGE_SUMS, ("entity",)),
    "segment_usage": RollUp(
        "FROM {metered_tokens}", f"{PAYER_KEYS} route segment_type scope", USAGE_SUMS, ("entity",)
    ),
    "hosted_usage": RollUp(
        f"""SELECT at_ms, request, boot, service_tier, list_currency,
            {", ".join(f"{PAYER_KEYS} {ACCOUNT_KEYS}".split())},
            {", ".join(f"{value} AS {name}" for name, value in HOSTED_SUMS.items())}
        FROM (SELECT *, least(coalesce(cached_tokens, 0), prompt_tokens) AS read FROM {{hits}}
            WHERE provider IS NOT NULL)""",
        f"{PAYER_KEYS} {ACCOUNT_KEYS} boot service_tier list_currency",
        " ".join(HOSTED_SUMS),
        ("entity",),
        types={f"list_{meter}": "DECIMAL(38, 18)" for meter in LIST_METERS},
    ),
    # The bytes held at any time, and the byte-milliseconds between two, follow from the sum of the changes
    # and the sum of each change times its instant.
    "storage": RollUp(
        _STORAGE, f"{PAYER_KEYS} route tier", "change moment", ("entity",), types=_STORAGE_TYPES
    ),
    "segment_storage": RollUp(
        _STORAGE,
        f"{PAYER_KEYS} route tier segment_type scope",
        "change moment",
        ("entity",),
        types=_STORAGE_TYPES,
    ),
    # What each boot still holds, which ends when the boot does. It has no time of its own.
    "unevicted": RollUp(
        "SELECT * REPLACE (0::BIGINT AS at_ms) FROM {storage_changes}",
        f"{PAYER_KEYS} route tier segment_type scope boot",
        "change",
        ("entity",),
        types=_STORAGE_TYPES,
        grains=_DAILY,
    ),
    "boot_activity": RollUp(
        """SELECT *, 1 AS events, at_ms AS last_ms FROM (SELECT at_ms, boot FROM {hits}
        UNION ALL SELECT at_ms, boot FROM {stores} UNION ALL SELECT at_ms, boot FROM {evictions})""",
        "boot",
        "events",
        (),
        greatest="last_ms",
        grains=_DAILY,
    ),
    "writes": RollUp("FROM {segment_writes}", "route writer_entity", "written unread", ("writer_entity",)),
    "retries": RollUp("FROM {retried_requests}", f"{PAYER_KEYS} boot", "retries", ("entity",)),
    # A period's findings are its entries that have no `previous_ms`, or one before the period.
    "findings": RollUp(
        f"""SELECT * REPLACE (
            if(previous_ms // {{grain}} = at_ms // {{grain}}, at_ms // {{grain}} * {{grain}}, previous_ms)
                AS previous_ms
        ), {_TIMES} FROM {{counted_findings}}""",
        f"{FINDING_KEYS} previous_ms",
        "entries tokens",
        _ALL_PARTIES,
        "first_ms",
        "last_ms",
    ),
    "reuses": RollUp(
        f"SELECT *, 1 AS events, {_AGES}, {_TIMES} FROM {{reuses}}",
        """engine tier exposure owner writer_entity consumer sensitivity scope ttl_s
        owner_place engine_place consumer_place violation undecided out_of_scope""",
        "events tokens",
        REUSE_PARTIES,
        "first_ms first_written_ms",
        "last_ms last_written_ms longest_ms",
    ),
    "stores": RollUp("SELECT *, 1 AS events FROM {stores}", _LABELS, "events tokens", ("owner",)),
    "evictions": RollUp(
        f"SELECT *, 1 AS events, {_AGES}, {_TIMES} FROM {{evictions}}",
        f"{_LABELS} cause displaced_by",
        "events tokens",
        ("owner",),
        "first_ms first_written_ms",
        "last_ms last_written_ms longest_ms",
    ),
    "flushes": RollUp(
        f"""SELECT *, at_ms // 60000 AS minute, 1 AS events, {_TIMES} FROM {{evictions}}
        WHERE cause IN ('flush', 'purge')""",
        "owner cause engine replica minute",
        "events",
        ("owner",),
        "first_ms",
        grains=_DAILY,
    ),
    # An eviction carries the time of its store, so a copy stored and evicted on one day leaves no row.
    "holdings": RollUp(
        """SELECT *, at_ms AS written_ms, tokens AS change FROM {stores}
        UNION ALL BY NAME SELECT *, -tokens AS change FROM {evictions}""",
        f"{_LABELS} boot replica writer segment written_ms",
        "change",
        ("owner",),
        grains=_DAILY,
    ),
    "transfers": RollUp(
        f"SELECT *, 1 AS events, {_TIMES} FROM {{transfers}}",
        "source target owner writer_entity consumer sensitivity permission policy leg kind",
        "events tokens",
        _ALL_PARTIES,
        "first_ms",
        "last_ms",
    ),
    "misses": RollUp(
        "SELECT * REPLACE (if(hosted, boot, NULL) AS boot) FROM {misses}",
        "entity project boot engine cause detail changed changed_type",
        "tokens first_of_detail first_of_cause",
        ("entity",),
    ),
    "isolation": RollUp("FROM {misses} WHERE cause = 'out_of_scope'", "entity model", "tokens", ("entity",)),
    "named_entities": RollUp(
        f"SELECT *, 1 AS events, at_ms AS first_ms FROM ({_NAMED_ENTITIES})",
        "entity",
        "events",
        ("entity",),
        "first_ms",
        grains=_DAILY,
    ),
    "imports": RollUp(
        f"""SELECT *, 1 AS records, prompt_tokens + output_tokens AS tokens, {_TIMES}
        FROM (FROM {{hits}} WHERE provider IS NOT NULL UNION ALL BY NAME FROM {{aggregates}})""",
        "boot engine entity project",
        "records tokens",
        ("entity",),
        "first_ms",
        "last_ms",
        grains=_DAILY,
    ),
    "api_keys": RollUp(
        "SELECT *, 1 AS requests, at_ms AS last_ms FROM {hits} WHERE api_key IS NOT NULL",
        "entity api_key",
        "requests",
        ("entity",),
        greatest="last_ms",
        grains=_DAILY,
    ),
}


def table_name(roll_up: str, grain: str) -> str:
    return f"{roll_up}_by_{grain}"
