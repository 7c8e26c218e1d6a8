"""The engines that report to the ledger, and the coverage that they give it."""

from msgspec.structs import asdict

from ledger.analytics.coverage import Coverage, coverage
from ledger.analytics.coverage_gaps import describe_skew
from ledger.analytics.projections.tables import SOFTWARE_SQL
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.replicas import boots_by_replica
from ledger.reports import columns
from ledger.reports.model import Column, Figure, Report, Table

_REPLICAS = (
    columns.ENGINE,
    columns.REPLICA,
    Column("state", "State", "text", "Running, stopped (it reported a stop), silent, or never heard from."),
    Column("last_at", "Last event", "time"),
    Column("heard", "Heard in period", "flag", "Whether the replica sent any event in the period."),
)
_CONTRACT = (
    Column("model", "Model"),
    Column("mode", "Mode", "text", "In observe mode an engine reports, and prevents nothing."),
    Column("origin", "Origin", "text", "A real engine, a trace, generated data or a hosted provider."),
    *columns.as_details(
        Column("release", "Release", "text", "The engine's CACHELEDGER_RELEASE."),
        Column("page_size", "Page size", "tokens", "The engine reuses only whole pages of this many tokens."),
        Column(
            "capacity_tokens", "Capacity", "tokens", "How many tokens the replica's device memory can cache."
        ),
        Column("kv_bytes_per_token", "KV size per token", "bytes"),
        Column("warnings", "Warnings", "text", "What the plugin reported at start-up."),
    ),
)
_HISTORY = (
    columns.ENGINE_PLACE,
    Column("boots", "Starts", "count", "How many times the replica has started.", detail=True),
    Column("skew_ms", "Clock skew", "duration", "The latest boot's clock error, if over five minutes.", True),
)
_SOFTWARE = Column("software", "Software", "text", "SGLang or vLLM, with its version, as the server reports.")
_GAPS = (
    Column("kind", "Kind"),
    Column("explanation", "What is missing"),
    *columns.as_details(
        columns.ENGINE,
        columns.REPLICA,
        Column("boot", "Boot", "id", "One run of a replica, from its start to its stop."),
        Column("since", "From", "time"),
        Column("until", "To", "time"),
        Column("events", "Events", "count", "How many events are affected, if that is known."),
    ),
)
_LOGS = (
    columns.LOG,
    Column("entries", "Entries", "count", "How many of the log's entries the reports are based on."),
    Column("behind", "Behind", "count", "Entries in the log that the reports do not yet include."),
    Column("signed", "Signed", "count", "Entries under the last signed checkpoint."),
    Column("signed_at", "Last checkpoint", "time"),
)


def engines(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    covered = coverage(reader, filters)
    histories = boots_by_replica(reader)
    keys = [column.key for column in _CONTRACT]
    found = reader.rows(f"SELECT boot, {', '.join(keys)}, {SOFTWARE_SQL} AS software FROM starts")
    starts = {row.pop("boot"): row for row in found}
    policy = reader.policies.at(reader.now).policy
    rows, notes = [], []
    for replica in covered.replicas:
        boots = histories.get((replica.engine, replica.replica), [])
        start = (starts.get(boots[-1].boot) if boots else None) or dict.fromkeys((*keys, "software"))
        history = {
            "engine_place": policy.engine_place(replica.engine),
            "boots": len(boots),
            "skew_ms": boots[-1].skew_ms if boots else None,
        }
        rows.append(asdict(replica) | start | history)
        notes += [f"{replica.name} warned: {warning}" for warning in start["warnings"] or ()]
        if boots and boots[-1].skew_ms:
            notes.append(describe_skew(replica.name, boots[-1].skew_ms))
    table = Table(
        "replicas",
        "Servers",
        (*_REPLICAS, *_CONTRACT, *_HISTORY, _SOFTWARE),
        rows,
        "No engine has reported yet.",
    )
    return Report("Engines", covered, _replica_figures(covered), [table], notes)


def coverage_report(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    covered = coverage(reader, filters)
    figures = [
        Figure(
            "complete", "Complete", covered.complete, "flag", "Nothing is known or suspected to be missing."
        ),
        *_replica_figures(covered),
        Figure(
            "missing_events",
            "Missing events",
            covered.events_in("gap"),
            "count",
            "Events that engines sent but the ledger did not receive.",
        ),
        Figure(
            "dropped_events",
            "Dropped events",
            covered.events_in("dropped"),
            "count",
            "Events that the engines say they could not report.",
        ),
        Figure(
            "set_aside_records",
            "Dead letters",
            covered.events_in("set_aside"),
            "count",
            "Records that were received but could not be processed.",
        ),
        Figure(
            "unlabelled_share",
            "Unlabelled requests",
            covered.unlabelled_share,
            "share",
            "The share of requests with no valid credential.",
        ),
        Figure("last_received", "Last event received", covered.last_received, "time"),
    ]
    tables = [
        Table(
            "holes",
            "What is missing",
            _GAPS,
            [asdict(each) for each in covered.holes],
            "Nothing is known to be missing.",
        ),
        Table(
            "replicas",
            "Servers",
            _REPLICAS,
            [asdict(each) for each in covered.replicas],
            "No engine has reported yet.",
        ),
        Table("logs", "Logs", _LOGS, [asdict(each) for each in covered.logs], "The ledger is empty."),
    ]
    return Report("Coverage", covered, figures, tables)


def _replica_figures(covered: Coverage) -> list[Figure]:
    heard = sum(replica.heard for replica in covered.replicas)
    return [
        Figure(
            "replicas_heard",
            "Servers heard",
            heard,
            "count",
            "Servers (replicas) that reported in the period.",
        ),
        Figure(
            "replicas_silent",
            "Servers silent",
            len(covered.silent),
            "count",
            "Expected servers that are not reporting and did not report a stop.",
        ),
    ]
