"""Times the reports, a proof, a full verification and an evidence pack, on ten million generated events."""

import random
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import workload
from benchmarks.ingest import run_in_subprocess
from benchmarks.large_ledger import large_ledger_home
from benchmarks.timing import wall_seconds
from cacheledger.core.entries import LOCAL_LOG
from cacheledger.home import Home
from ledger.access import EVERYONE, administrator
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.reports.catalogue.runner import run_report
from ledger.reports.compliance.extract import extract
from ledger.reports.compliance.incident import IncidentSubject, incident_scope
from ledger.store import checkpoints

_WITH_DEFAULT_ARGUMENTS = (
    "summary exposures findings transfers retention residency cases resident engines coverage provenance "
    "budget-alerts spend costs value budget-status statement contracts controls misses busters divergence "
    "neighbours audit"
)


def _report(name: str, reader: LedgerReader, **arguments: object) -> object:
    return run_report(reader, administrator("benchmark"), name, **arguments)


# Generated people have handles but no ids, so these two call the function behind the catalogue's report.
def _incident_for_a_person(reader: LedgerReader) -> object:
    person = reader.row("SELECT person FROM reuses WHERE person IS NOT NULL LIMIT 1")["person"]
    return incident_scope(reader, IncidentSubject("person", [person]))


def _extract_for_a_person(reader: LedgerReader) -> object:
    return extract(reader, [reader.row("SELECT person FROM hits WHERE person > '' LIMIT 1")["person"]])


def _dry_run_of_current_policy(reader: LedgerReader) -> object:
    return _report("policy-dry-run", reader, draft=reader.policies.versions[-1].policy)


def _lineage(id_sql: str, reader: LedgerReader) -> object:
    return _report("lineage", reader, request_id=reader.row(id_sql)["id"])


REPORTS: dict[str, Callable[[LedgerReader], object]] = {
    **{name: partial(_report, name) for name in _WITH_DEFAULT_ARGUMENTS.split()},
    "spend by segment type": partial(_report, "spend", by=["segment_type"]),
    "incident scope": _incident_for_a_person,
    "extract": _extract_for_a_person,
    "policy dry run": _dry_run_of_current_policy,
    "lineage": partial(_lineage, "SELECT request AS id FROM hits LIMIT 1"),
    "lineage by request id": partial(_lineage, "SELECT request_id AS id FROM private LIMIT 1"),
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
