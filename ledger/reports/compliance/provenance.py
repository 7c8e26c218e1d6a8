"""The provenance audit: a seeded sample of requests, each reconstructed from its signed entry."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec

from cacheledger.core.entries import Entry
from cacheledger.core.errors import BadInput, CheckFailed
from cacheledger.core.events import Hit
from cacheledger.core.proofs.notes import open_checkpoint
from cacheledger.core.proofs.paths import check_inclusion, prove_inclusion
from cacheledger.core.proofs.tree import leaf_hashes
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.ledger import Ledger
from ledger.reports import columns
from ledger.reports.model import Column, Figure, Report, Table
from ledger.store import checkpoints, logs

DEFAULT_SAMPLE_SIZE = 50
MAX_SAMPLE_SIZE = 10_000
REASONS = {
    "unsigned": "The ledger has not signed its entry yet.",
    "not_proved": "Its entry is not the one that was signed, or the reports' copy of it differs.",
    "start_unknown": "The start of the engine that served it is not recorded.",
    "no_policy": "No policy was in force.",
    "counts_missing": "The parts of its prompt, or its cached tokens, were not reported.",
    "segments_differ": "The parts of its prompt do not add up to its token counts.",
    "reuses_differ": "Its recorded reuses do not add up to its cached tokens.",
    "writer_missing": "A request that cached some of what it was served is not recorded.",
}
_SAMPLE_COLUMNS = (
    columns.REQUEST,
    columns.AT,
    Column("entity", "Entity", "text", "The entity that sent the request."),
    columns.ENGINE,
    Column("cached_tokens", "Cached tokens", "tokens", "As the engine reported them."),
    Column("writers", "Writers", "count", "The requests that cached what it was served."),
    Column("reconstructed", "Traced", "flag", "Every check passed, so it could be reconstructed."),
    Column("reasons", "Why not", "text", "The checks that failed. The table of reasons explains each."),
    *columns.as_details(columns.POLICY, columns.LOG, columns.ENTRY),
)
_REASON_COLUMNS = (
    Column(
        "reason", "Reason", "text", " ".join(f"{reason}: {meaning}" for reason, meaning in REASONS.items())
    ),
    Column("explanation", "Meaning"),
    Column("requests", "Requests", "count"),
)
_IN_NAMES = "IN (SELECT unnest($names::VARCHAR[]))"


def provenance_audit(
    reader: LedgerReader, filters: Filters = NO_FILTERS, seed: int = 1, size: int = DEFAULT_SAMPLE_SIZE
) -> Report:
    """The sample is the requests with the lowest MD5 of `SEED:HANDLE`, so that anyone can draw it again."""
    if not 1 <= size <= MAX_SAMPLE_SIZE:
        raise BadInput(f"a sample holds from 1 to {MAX_SAMPLE_SIZE:,} requests")
    with reader.scan_period(filters.period):
        population, rows = _draw_sample(reader, filters, seed, size)
    # A writer may be another entity's. Only whether it was found leaves this function.
    with reader.unrestricted() as whole:
        failures = _reconstruct(whole, rows)
    for row, reasons in zip(rows, failures, strict=True):
        row |= {"reconstructed": not reasons, "reasons": ", ".join(reasons)}
    rows.sort(key=lambda row: row["reconstructed"])
    failed, counts = sum(map(bool, failures)), Counter(each for reasons in failures for each in reasons)
    share = failed / len(rows) if rows else None
    figures = [
        Figure(
            "population", "Requests", population, "count", "All the requests from which the sample is drawn."
        ),
        Figure("sampled", "Sampled", len(rows)),
        Figure(
            "seed",
            "Sample number",
            seed,
            "id",
            "The same number (seed) draws the same sample from the same requests.",
        ),
        Figure("not_reconstructed", "Could not be traced", failed, "count", "At least one check failed."),
        Figure(
            "share_not_reconstructed",
            "Share of the sample",
            share,
            "share",
            "The share that could not be traced.",
        ),
        Figure(
            "share_at_most",
            "Of all requests, at most",
            share if len(rows) == population else _wilson_upper_bound(failed, len(rows)),
            "share",
            "With 95% confidence (the Wilson interval). It is exact if every request was checked.",
        ),
    ]
    covered = coverage(reader, filters)
    reason_rows = [
        {"reason": key, "explanation": REASONS[key], "requests": n} for key, n in counts.most_common()
    ]
    tables = [
        Table("sample", "The sample", _SAMPLE_COLUMNS, rows, covered.empty_message("requests")),
        Table(
            "reasons",
            "Why requests could not be traced",
            _REASON_COLUMNS,
            reason_rows,
            "No sampled request failed a check.",
        ),
    ]
    note = "A request that never reached the ledger cannot be sampled. See the coverage."
    return Report("Provenance audit", covered, figures, tables, [note])


def _draw_sample(
    reader: LedgerReader, filters: Filters, seed: int, size: int
) -> tuple[int, list[dict[str, Any]]]:
    chosen = f"{filters.where('entity')} AND provider IS NULL"  # A hosted provider's cache is opaque.
    population = reader.row(f"SELECT count(*) AS total FROM hits WHERE {chosen}", filters)["total"]
    # Only digests below the threshold are sorted. That still leaves far more than the sample needs.
    threshold = f"{min(int((4 * size + 200) / max(population, 1) * 16**8), 16**8 - 1):08x}g"
    query = f"""SELECT request, at_ms, entity, engine, boot, cached_tokens, policy, log, entry,
            md5($salt || request) AS digest
        FROM hits WHERE {chosen} AND digest < $threshold ORDER BY digest, log, entry LIMIT $size"""
    rows = reader.rows(query, filters, salt=f"{seed}:", threshold=threshold, size=size)
    if len(rows) < min(size, population):  # Requests that share a handle share a digest.
        rows = reader.rows(query, filters, salt=f"{seed}:", threshold="g", size=size)
    return population, rows


def _reconstruct(reader: LedgerReader, rows: Sequence[dict[str, Any]]) -> list[list[str]]:
    """The keys in REASONS of the checks that each row fails. Also sets each row's number of writers."""
    reuses = defaultdict(list)
    sql = f"SELECT request, segment, tokens, writer, written_ms FROM reuses WHERE request {_IN_NAMES}"
    for reuse in reader.rows(sql, names=[row["request"] for row in rows]):
        reuses[reuse["request"]].append(reuse)
    named = list({each["writer"] for request_reuses in reuses.values() for each in request_reuses} - {None})
    found = {
        row["request"]
        for row in reader.rows(f"SELECT request FROM hits WHERE request {_IN_NAMES}", names=named)
    }
    started = {row["boot"] for row in reader.rows("SELECT boot FROM starts")}
    versions = {each.version for each in reader.policies.versions} - {0}
    expired_before = reader.snapshot.expiry.before  # An earlier writer was recorded, and has expired.
    proved, failures = dict(_prove_hits(reader.ledger, rows)), []
    for row in rows:
        hit, request_reuses = proved[row["log"], row["entry"]], reuses[row["request"]]
        writers = {each["writer"] for each in request_reuses}
        row["writers"] = len(writers)
        failed = {hit} if isinstance(hit, str) else set(_token_count_problems(hit, request_reuses))
        checks = {
            "start_unknown": row["boot"] in started,
            "no_policy": row["policy"] in versions,
            "writer_missing": all(
                each["writer"] in found or (each["written_ms"] or expired_before) < expired_before
                for each in request_reuses
            ),
        }
        failures.append([key for key in REASONS if key in failed or not checks.get(key, True)])
    return failures


def _token_count_problems(hit: Hit, reuses: Sequence[dict[str, Any]]) -> Iterator[str]:
    if hit.cached_tokens is None or not hit.segments:
        yield "counts_missing"
        return
    totals = sum(each.tokens for each in hit.segments), sum(each.cached for each in hit.segments)
    if totals != (hit.prompt_tokens, hit.cached_tokens):
        yield "segments_differ"
    served: Counter[int] = Counter()
    for each in reuses:
        served[each["segment"]] += each["tokens"]
    if served != Counter({index: each.cached for index, each in enumerate(hit.segments)}):
        yield "reuses_differ"


def _prove_hits(
    ledger: Ledger, rows: Sequence[dict[str, Any]]
) -> Iterator[tuple[tuple[str, int], Hit | str]]:
    """Yields each row's log and entry, with the hit as it was signed or the reason why it is not proved."""
    verifiers = ledger.verifiers()
    in_order = sorted(rows, key=lambda row: (row["log"], row["entry"]))
    with ledger.database.reading() as connection:
        name = checkpoints.ledger_name(connection)
        for log, log_rows in groupby(in_order, lambda row: row["log"]):
            signed, nodes = checkpoints.latest(connection, log), logs.node_reader(connection, log)
            for row in log_rows:
                index = row["entry"]
                if signed is None or index >= signed.size:
                    yield (log, index), "unsigned"
                    continue
                try:
                    checkpoint = open_checkpoint(signed.note, verifiers)
                    leaf = b"".join(logs.leaves(connection, log, index, index + 1))
                    proof = prove_inclusion(index, checkpoint.size, nodes)
                    check_inclusion(index, checkpoint.size, leaf_hashes([leaf])[0], proof, checkpoint.root)
                except CheckFailed:
                    yield (log, index), "not_proved"
                    continue
                entry = msgspec.json.decode(leaf, type=Entry)
                hit, ours = entry.event, checkpoint.origin == f"{name}/{log}"
                yield (
                    (log, index),
                    hit
                    if ours and isinstance(hit, Hit) and _matches_projection(entry, hit, row)
                    else "not_proved",
                )


def _matches_projection(entry: Entry, hit: Hit, row: dict[str, Any]) -> bool:
    signed = hit.request, hit.at, hit.caller.entity, hit.cached_tokens, entry.boot, entry.policy
    return signed == tuple(
        row[key] for key in ("request", "at_ms", "entity", "cached_tokens", "boot", "policy")
    )


def _wilson_upper_bound(failed: int, sampled: int, z: float = 1.96) -> float:
    spread: float = (failed * (sampled - failed) / sampled + z * z / 4) ** 0.5
    return min(1.0, (failed + z * z / 2 + z * spread) / (sampled + z * z))
