"""What the ledger holds, and what it knows to be missing."""

from collections.abc import Iterator

from cacheledger.clock import now_ms
from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from cacheledger.core.proofs.notes import open_checkpoint
from cacheledger.core.proofs.paths import check_consistency, prove_consistency
from cacheledger.core.times import DAY_MS, Period, format_instant
from cacheledger.home import Home
from cacheledger_app.doctor.controls import check_heartbeat
from cacheledger_app.doctor.results import CheckResult, abbreviate_list, errors_as_faults
from ledger.access import EVERYONE
from ledger.analytics.coverage import coverage
from ledger.analytics.coverage_gaps import describe_skew
from ledger.analytics.reader import Filters, LedgerReader
from ledger.analytics.replicas import boots_by_replica
from ledger.ledger import Ledger
from ledger.services import journal
from ledger.services.alerts import outbox
from ledger.services.alerts.destinations import read_destinations
from ledger.store import checkpoints, logs, tables, vault

_COPY_KEYS = "Copy the keys folder from the home that made or last rotated them."


def check_ledger(home: Home, reachable: bool) -> Iterator[CheckResult]:
    try:
        ledger = Ledger(home)
    except (BadInput, Unavailable) as error:
        yield CheckResult("database", "fault", str(error), "Start it, or correct CACHELEDGER_DATABASE_URL.")
        return
    with ledger:
        yield CheckResult("database", "ok", f"{ledger.database.name} answers, and its schema is current.")
        again = "Mend the database, and run this again."
        yield from errors_as_faults("signing", again, _check_signing_key(ledger))
        yield from errors_as_faults("logs", "Run `cacheledger verify`.", _check_log_heads(ledger))
        yield from errors_as_faults(
            "journal", "Until then, no erasure or backup can finish.", _check_journal(ledger)
        )
        yield from errors_as_faults("policy", again, _check_policy(ledger))
        if reachable:
            yield from errors_as_faults("consumer", again, _check_consumer(ledger))
        yield from errors_as_faults("engines", "Run `cacheledger rebuild`.", _check_engines(ledger))
        yield from errors_as_faults("alerts", "Correct alerts.toml.", _check_alerts(ledger))


def _check_signing_key(ledger: Ledger) -> Iterator[CheckResult]:
    with ledger.database.reading() as connection:
        published = checkpoints.published_keys(connection)
    if not published:
        yield CheckResult(
            "signing", "warning", "Nothing has been signed yet.", "Start `cacheledger consume`."
        )
    elif not ledger.home.key_file("checkpoint").exists():
        if ledger.database.embedded:
            yield CheckResult("signing", "fault", "The signing key is gone.", _COPY_KEYS)
        else:
            yield CheckResult(
                "signing", "ok", "This host has no signing key: it can read, and cannot consume."
            )
    elif published[-1] in ledger.verifiers():
        yield CheckResult("signing", "ok", "This host holds the ledger's signing key.")
    else:
        yield CheckResult("signing", "fault", "This host's signing key is not the ledger's.", _COPY_KEYS)


def _check_log_heads(ledger: Ledger) -> Iterator[CheckResult]:
    """Each log's head against its last checkpoint. It reads no entry, as `verify` does."""
    with ledger.database.reading() as connection:
        verifiers, trees = checkpoints.published_keys(connection), logs.heads(connection)
        for log, tree in trees.items():
            if last := checkpoints.latest(connection, log):
                try:
                    old = open_checkpoint(last.note, verifiers)
                    if old.size > tree.size:
                        raise CheckFailed(f"it has {tree.size:,} entries, and {old.size:,} were signed")
                    proof = prove_consistency(old.size, tree.size, logs.node_reader(connection, log))
                    check_consistency(old.size, tree.size, old.root, tree.root, proof)
                except CheckFailed as error:
                    raise CheckFailed(f"Log {log} does not extend its last checkpoint: {error}.") from None
    entries = sum(tree.size for tree in trees.values())
    yield CheckResult("logs", "ok", f"Each extends its last checkpoint. Entries: {entries:,}.")


def _check_journal(ledger: Ledger) -> Iterator[CheckResult]:
    with ledger.database.reading() as connection:
        name = checkpoints.ledger_name(connection)
    kept = journal.read_journal(
        [ledger.home.journal], name
    )  # First, so that it cannot be the newer of the two.
    with ledger.database.reading() as connection:
        held, restored_at = vault.tombstones(connection), journal.restored_at(connection)
    known, latest = kept.tombstones if kept else frozenset(), dict(sorted(held))
    if undone := {mark for mark, at in known if latest.get(mark, -1) < at}:
        found = f"The database was put back to before some erasures. Tombstones it lacks: {len(undone):,}."
        mend = "Run `cacheledger backup`, then `cacheledger restore` into an empty database, and use that."
        yield CheckResult("journal", "fault", found, mend)
    elif held - known and ledger.home.key_file("checkpoint").exists():
        found = f"A restore on this host would not know of {len(held - known):,} of the tombstones."
        yield CheckResult("journal", "warning", found, f"Let a consumer write to {ledger.home.journal}.")
    elif kept and (seen_at := kept.last_seen_at(restored_at)):
        yield CheckResult("journal", "ok", f"It was last kept at {format_instant(seen_at)}.")


def _check_policy(ledger: Ledger) -> Iterator[CheckResult]:
    if version := ledger.policies().at(now_ms()).version:
        yield CheckResult("policy", "ok", f"Version {version} is in force.")
    else:
        found = "None is in force, so most verdicts are unknown."
        yield CheckResult("policy", "warning", found, "Run `cacheledger policy apply FILE`.")


def _check_consumer(ledger: Ledger) -> Iterator[CheckResult]:
    home = ledger.home
    if not (ledger.database.embedded or home.key_file("control").exists()):
        found = "This host has no control key, so it cannot tell whether a consumer runs."
        yield CheckResult("consumer", "warning", found, "Run this on a consumer's host too.")
        return
    with ledger.database.reading() as connection:
        name = checkpoints.ledger_name(connection)
    keys = home.keys("control") if home.key_file("control").exists() else []
    mend = "Give every consumer the same keys folder, and each ledger a topic of its own."
    yield check_heartbeat("consumer", home, {key.name: key.public() for key in keys}, "fault", mend, name)


def _check_engines(ledger: Ledger) -> Iterator[CheckResult]:
    with LedgerReader(ledger, EVERYONE, wait=False) as reader:
        day = coverage(reader, Filters(Period(reader.now - DAY_MS)))
        latest = {boots[-1].boot: boots[-1] for boots in boots_by_replica(reader).values()}
        starts = reader.rows("SELECT boot, warnings FROM starts WHERE len(warnings) > 0")
        kept = reader.set_aside
    start = "Start SGLang with CACHELEDGER_ENGINE set, and run `cacheledger doctor` in its environment."
    running = sum(each.state == "running" for each in day.replicas)
    found = f"Replicas reporting: {running} of {len(day.replicas)}."
    yield CheckResult("engines", "ok", found) if running else CheckResult("engines", "warning", found, start)
    if quiet := [each.name for each in day.replicas if each.state in ("silent", "never_heard")]:
        yield CheckResult(
            "engines", "warning", f"Neither heard nor stopped: {abbreviate_list(quiet)}.", start
        )
    if skewed := [each for each in latest.values() if each.skew_ms and not each.stopped]:
        words = (describe_skew(f"{each.engine} replica {each.replica}", each.skew_ms or 0) for each in skewed)
        yield CheckResult(
            "clocks", "warning", abbreviate_list(words), "Synchronise the engine's clock, and restart it."
        )
    warned = [
        f"{boot.engine}: {warning}"
        for row in starts
        if (boot := latest.get(row["boot"])) and not boot.stopped
        for warning in row["warnings"]
    ]
    if warned:
        yield CheckResult(
            "engines", "warning", f"{abbreviate_list(warned)}.", "Mend that, and restart the engine."
        )
    if lost := day.events_in("gap") + day.events_in("dropped"):
        found = f"Events missing or dropped in the last day: {lost:,}."
        yield CheckResult("coverage", "warning", found, "`cacheledger report coverage` says where and why.")
    if day.unlabelled_share:
        found = f"{max(day.unlabelled_share, 0.001):.1%} of the last day's requests had no valid context."
        yield CheckResult(
            "coverage", "warning", found, "Have each application sign a context with the client."
        )
    if kept:
        found = f"Records set aside: {len(kept):,}. The latest: {kept[-1].reason}."
        yield CheckResult(
            "coverage", "warning", found, "Mend the cause, then run `cacheledger set-aside retry`."
        )


def _check_alerts(ledger: Ledger) -> Iterator[CheckResult]:
    destinations = read_destinations(ledger.home)
    with ledger.database.reading() as connection:
        failed = outbox.read(connection, tables.outbox.c.state == "failed")
    if failed:
        found = f"Some could not be sent to {abbreviate_list(each.destination for each in failed)}."
        yield CheckResult("alerts", "warning", found, "`cacheledger budgets alerts` says why.")
    elif destinations:
        yield CheckResult("alerts", "ok", f"They go to {abbreviate_list(destinations)}.")
