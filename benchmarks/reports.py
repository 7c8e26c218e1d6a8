"""Times the reports, a proof, a full verification and an evidence pack, on ten million generated events."""

import random
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from benchmarks import workload
from benchmarks.ingest import run_in_subprocess
from benchmarks.large_ledger import large_ledger_home
from benchmarks.timing import wall_seconds
from cacheledger.core.entries import LOCAL_LOG
from cacheledger.home import Home
from ledger.access import EVERYONE
from ledger.analytics.reader import NO_FILTERS, LedgerReader
from ledger.ledger import Ledger
from ledger.reports.compliance.dry_run import dry_run
from ledger.reports.compliance.incident import IncidentSubject, incident_scope
from ledger.store import checkpoints


def over_all_time(target: str, *more: object) -> Callable[[LedgerReader], object]:
    """For a report that takes a reader and filters, named as module:function in `ledger.reports`."""
    return lambda reader: resolve_name(f"ledger.reports.{target}")(reader, NO_FILTERS, *more)


def scope_of_a_person(reader: LedgerReader) -> object:
    person = reader.row("SELECT person FROM reuses WHERE person IS NOT NULL LIMIT 1")["person"]
    return incident_scope(reader, IncidentSubject("person", [person]))


REPORTS: dict[str, Callable[[LedgerReader], object]] = {
    "summary": over_all_time("summary:summary"),
    "exposures": over_all_time("compliance.exposures:exposures"),
    "findings": over_all_time("compliance.findings:findings"),
    "transfers": over_all_time("compliance.transfers:transfers"),
    "retention": over_all_time("compliance.retention:retention"),
    "residency": over_all_time("compliance.residency:residency"),
    "cases": over_all_time("compliance.cases:cases"),
    "incident scope": scope_of_a_person,
    "policy dry run": lambda reader: dry_run(reader, reader.policies.versions[-1].policy),
    "resident": over_all_time("engineering.resident:resident"),
    "engines": over_all_time("engineering.engines:engines"),
    "coverage": over_all_time("engineering.engines:coverage_report"),
    "provenance": over_all_time("compliance.provenance:provenance_audit"),
    "extract": lambda reader: resolve_name("ledger.reports.compliance.extract:extract")(
        reader, [row["person"] for row in reader.rows("SELECT person FROM hits WHERE person > '' LIMIT 1")]
    ),
    "alerts": over_all_time("finance.alerts:alerts_report"),
    "spend": over_all_time("finance.spend:spend_report"),
    "spend by segment type": over_all_time("finance.spend:spend_report", ["segment_type"]),
    "costs": over_all_time("finance.cost_ledger:cost_ledger"),
    "value": over_all_time("finance.value:caching_value"),
    "budgets": over_all_time("finance.budgets:budgets_report"),
    "statement": lambda reader: resolve_name("ledger.reports.finance.statements:find_statement")(reader),
    "contracts": over_all_time("contracts.current:contracts"),
    "controls": lambda reader: resolve_name("ledger.reports.controls:controls")(reader),
    "lineage": lambda reader: resolve_name("ledger.reports.engineering.lineage:lineage")(
        reader, reader.row("SELECT request FROM hits LIMIT 1")["request"]
    ),
    "lineage by request id": lambda reader: resolve_name("ledger.reports.engineering.lineage:lineage")(
        reader, reader.row("SELECT request_id FROM private LIMIT 1")["request_id"]
    ),
    "misses": over_all_time("engineering.misses:misses"),
    "busters": over_all_time("engineering.cache_busters:cache_busters"),
    "divergence": over_all_time("engineering.divergence:divergence"),
    "neighbours": over_all_time("engineering.noisy_neighbours:noisy_neighbours"),
    "audit": over_all_time("compliance.audit:audit_trail"),
}


def run(scratch: Path) -> None:
    home = large_ledger_home()
    measure_reports(home)
    measure_proofs(home)
    measure_evidence(home, scratch)


def measure_reports(home: Home) -> None:
    """Runs each report in a new process, to measure its memory alone and start with cold caches."""
    for name in REPORTS:
        usage = run_in_subprocess("benchmarks.reports", name, str(home.folder))
        print(f"{name}: {float(usage.output):.2f} s, peak memory {usage.peak_bytes / 1e6:.0f} MB", flush=True)


def measure_proofs(home: Home) -> None:
    with Ledger(home) as ledger:

        def prove(index: int) -> None:
            with ledger.database.reading() as connection:
                checkpoints.prove(connection, LOCAL_LOG, index, ledger.verifiers())

        chosen = random.Random(0).sample(range(ledger.sizes()[LOCAL_LOG]), 100)
        ms = [wall_seconds(partial(prove, index)) * 1e3 for index in chosen]
    print(
        f"a proof: median {statistics.median(ms):.1f} ms, slowest of {len(ms)} {max(ms):.1f} ms", flush=True
    )


def measure_evidence(home: Home, scratch: Path) -> None:
    with Ledger(home) as ledger:
        size, key = sum(ledger.sizes().values()), str(ledger.verifiers()[-1])
    pack = scratch / "entity.pack"
    for name, arguments in {
        "verify": ["verify"],
        "pack": ["pack", "--entity", workload.ENTITIES[0], "--out", str(pack)],
        "verify the pack": ["verify", str(pack), "--key", key],
    }.items():
        usage = run_in_subprocess("cacheledger", *arguments, "--home", str(home.folder))
        rate = f" ({size / usage.seconds:,.0f} events/s)" if name == "verify" else ""
        print(f"{name}: {usage.seconds:.1f} s{rate}, peak memory {usage.peak_bytes / 1e6:.0f} MB")
        print(f"  {usage.output.splitlines()[0]}", flush=True)
    print(f"the pack: {pack.stat().st_size / 1e6:.0f} MB")


def _run_report(ledger: Ledger, name: str) -> None:
    with LedgerReader(ledger, EVERYONE) as reader:
        REPORTS[name](reader)


if __name__ == "__main__":
    with Ledger(Home(Path(sys.argv[2]))) as opened:
        print(wall_seconds(partial(_run_report, opened, sys.argv[1])))
