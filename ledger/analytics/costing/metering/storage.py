"""Meters storage: the bytes of each copy, from its store until its eviction or the end of its boot."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from cacheledger.core.money.pricing import make_charge
from ledger.analytics.costing.metering.query import JOIN_CUTS, MeterQuery, MeterReading
from ledger.analytics.projections.tables import BILLED_HITS
from ledger.analytics.reader import unrestricted_table

_ENTRIES_PER_PASS = 12_000_000
_COPY = "boot, writer, segment, type, scope, tier"

# An eviction carries the time of its store, so the cost is the same if the store event was lost.
# Layers with a sliding window hold only the last `window_tokens` of what a request wrote, and recurrent
# layers one state, which goes with its last token.
# Each interval becomes a rise and a fall in bytes, so the work does not grow with the number of cuts.
# Millions of copies and writers are matched by a 64-bit hash, which is several times faster than by text.
_STORAGE = f"""
WITH moves AS NOT MATERIALIZED (
    SELECT {_COPY}, start, tokens, at_ms, at_ms AS from_ms, NULL::BIGINT AS to_ms
    FROM {{stores}} WHERE {{logged}}
    UNION ALL SELECT {_COPY}, start, tokens, at_ms, written_ms, at_ms
    FROM {{evictions}} WHERE {{logged}}
), heard AS (
    SELECT boot, max(at_ms) AS last_ms, bool_or(stop) AS stopped FROM (
        SELECT boot, at_ms, false AS stop FROM moves
        UNION ALL SELECT boot, at_ms, false FROM {{hits}} WHERE {{logged}}
        UNION ALL SELECT boot, at_ms, true FROM notices WHERE kind = 'stop' AND {{logged}}
    ) GROUP BY boot
), engines AS MATERIALIZED (
    SELECT boot, engine, coalesce(route, engine) AS route, model AS served, kv_bytes_per_token,
        coalesce((contract ->> 'window_bytes_per_token')::BIGINT, 0) AS window_bytes,
        (contract ->> 'window_tokens')::BIGINT AS window_tokens,
        coalesce((contract ->> 'state_bytes')::BIGINT, 0) AS state_bytes,
        greatest(last_ms, CASE WHEN NOT stopped THEN restart_ms END) AS until_ms
    FROM (
        SELECT *, lead(at_ms) OVER (PARTITION BY engine, replica ORDER BY at_ms, boot) AS restart_ms
        FROM (SELECT DISTINCT ON (boot) * FROM starts WHERE {{logged}} ORDER BY boot, entry)
    ) JOIN heard USING (boot) WHERE kv_bytes_per_token IS NOT NULL
), windows AS (
    SELECT boot, writer, segment, low + sum(span) OVER (
        PARTITION BY boot, writer ORDER BY segment DESC ROWS UNBOUNDED PRECEDING
    )::BIGINT AS written_end
    FROM (
        SELECT boot, writer, segment, min(start) AS low,
            max(start + tokens) - min(start) AS span
        FROM moves JOIN (FROM engines WHERE window_bytes > 0 OR state_bytes > 0) USING (boot)
        WHERE {{asked}} GROUP BY ALL
    )
), sized AS NOT MATERIALIZED (
    SELECT {_COPY}, hash({_COPY}, from_ms) AS copy, from_ms, to_ms, tokens * kv_bytes_per_token
        + greatest(start + tokens - greatest(start, written_end - window_tokens), 0) * window_bytes
        + if(start + tokens = written_end, state_bytes, 0) AS bytes
    FROM moves JOIN engines USING (boot) LEFT JOIN windows USING (boot, writer, segment)
    WHERE from_ms < $end_ms AND until_ms > $start_ms AND {{asked}}
), kept AS (
    SELECT copy, sum(if(to_ms IS NULL, bytes, -bytes))::BIGINT AS rest
    FROM sized GROUP BY copy HAVING rest > 0
), held AS (
    SELECT *, hash(boot, writer) AS author FROM (
        SELECT {_COPY}, from_ms, to_ms, bytes FROM sized WHERE to_ms > greatest(from_ms, $start_ms)
        UNION ALL SELECT DISTINCT {_COPY}, from_ms, NULL::BIGINT, rest
        FROM sized JOIN kept USING (copy) WHERE to_ms IS NULL
    )
), named AS NOT MATERIALIZED (
    SELECT hash(boot, writer) AS author, entry, entity AS caller, project, agent, population,
        model AS asked_for
    FROM (SELECT *, request AS writer FROM {BILLED_HITS}) WHERE {{logged}} AND {{asked}}
), writers AS (
    SELECT * EXCLUDE (entry, first_entry) FROM named LEFT JOIN (
        SELECT author, min(entry) AS first_entry FROM named GROUP BY author HAVING count(*) > 1
    ) USING (author) WHERE entry = coalesce(first_entry, entry)
), senders AS (
    SELECT hash(boot, writer) AS author, any_value(writer_entity) AS stored_for FROM {{stores}}
    WHERE {{logged}} AND {{asked}} AND writer_entity IS NOT NULL GROUP BY author
), stretches AS (
    SELECT *, coalesce(caller, stored_for) AS entity, coalesce(asked_for, served) AS model,
        writer AS request, type AS segment_type, greatest(from_ms, $start_ms) AS rise_ms,
        least(coalesce(to_ms, until_ms), $end_ms) AS fall_ms
    FROM held JOIN engines USING (boot) LEFT JOIN writers USING (author) LEFT JOIN senders USING (author)
), changes AS (
    SELECT {{levels}}, tier, if(rises, rise_step, fall_step) * $step AS step_ms,
        if(rises, total, -total) AS change, if(rises, risen, -fallen) AS moment
    FROM (
        SELECT {{levels}}, tier, rise_ms // $step AS rise_step, fall_ms // $step AS fall_step,
            sum(bytes) AS total, sum(bytes::HUGEINT * rise_ms) AS risen,
            sum(bytes::HUGEINT * fall_ms) AS fallen
        FROM stretches WHERE {{visible}} GROUP BY ALL
    ) CROSS JOIN (VALUES (true), (false)) AS ends (rises)
)
SELECT {{levels}}, tier, since, sum(change) AS change, sum(moment) AS moment
FROM changes {JOIN_CUTS} GROUP BY ALL
"""


def storage_readings(query: MeterQuery) -> Iterator[MeterReading]:
    """Charges each copy to the request that wrote it, in the tiers and times that have a storage price."""
    if not query.book.has_price_for("storage"):
        return
    limit = "true" if query.reader.viewer.entities is None else "list_contains($permitted, entity)"
    groups: dict[tuple[Any, ...], dict[int, tuple[int, int]]] = defaultdict(dict)
    # Each pass covers one partition of the writers, which bounds the memory used.
    passes = 1 if query.requests else 1 + sum(query.reader.positions.values()) // _ENTRIES_PER_PASS
    for partition in range(passes):
        sql = _STORAGE.format(
            **{name: unrestricted_table(name) for name in ("stores", "evictions", "hits")},
            logged=query.log_size_condition,
            asked=f"{query.request_condition('writer')} AND {_partition_condition(partition, passes)}",
            visible=f"{limit} AND {query.filters.entity_condition('entity')}",
            levels=", ".join(query.levels),
        )
        with query.reader.fixed_join_order():
            rows = query.rows(sql)
        for row in rows:
            changes = groups[row["tier"], *query.level_values(row).values()]
            change, moment = changes.get(row["since"], (0, 0))
            changes[row["since"]] = change + row["change"], moment + row["moment"]
    for (tier, *names), changes in groups.items():
        levels = dict(zip(query.levels, names, strict=True))
        for since, byte_ms in _byte_ms_by_cut(changes, list(query.cuts)):
            if byte_ms and (price := query.book.price(levels["model"], "storage", since, tier)):
                yield MeterReading(levels, since, 0, [make_charge("storage", tier, byte_ms, price)])


def _partition_condition(partition: int, passes: int) -> str:
    return f"hash(writer) % {passes} = {partition}" if passes > 1 else "true"


def _byte_ms_by_cut(changes: dict[int, tuple[int, int]], cuts: list[int]) -> Iterator[tuple[int, int]]:
    """Yields the byte-milliseconds held after each cut.

    For each cut, `changes` has the sum of the changes in bytes, and the sum of each change times its instant.
    """
    touched = cuts[bisect_left(cuts, min(changes)) : bisect_left(cuts, max(changes)) + 1]
    held = 0
    # Nothing is held after the last change, so the last span may end anywhere.
    for since, until in zip(touched, [*touched[1:], touched[-1]], strict=True):
        change, moment = changes.get(since, (0, 0))
        yield since, held * (until - since) + change * until - moment
        held += change
