"""What the ledger holds, and what it knows to be missing."""

from collections.abc import Iterator

from cacheledger.doctor.controls import heard
from cacheledger.doctor.results import Result, guarded, some
from ledger.alerts import outbox
from ledger.alerts.destinations import read_destinations
from ledger.backups import journal
from ledger.clock import now_ms
from ledger.core.errors import BadInput, CheckFailed, Unavailable
from ledger.core.proofs.notes import open_checkpoint
from ledger.core.proofs.paths import check_consistency, prove_consistency
from ledger.core.times import DAY_MS, Period, iso
from ledger.home import Home
from ledger.ledger import Ledger
from ledger.reading.coverage import coverage
from ledger.reading.holes import skew_in_words
from ledger.reading.reader import Filters, Reader
from ledger.reading.replicas import boots_by_replica
from ledger.store import checkpoints, logs, tables, vault

_COPY_KEYS = "Copy the keys folder from the home that made or last rotated them."


def everything(home: Home, reachable: bool) -> Iterator[Result]:
    try:
        ledger = Ledger(home)
    except (BadInput, Unavailable) as error:
        yield Result("database", "fault", str(error), "Start it, or correct CACHELEDGER_DATABASE_URL.")
        return
    with ledger:
        yield Result("database", "ok", f"{ledger.database.name} answers, and its schema is current.")
        again = "Mend the database, and run this again."
        yield from guarded("signing", again, _signing(ledger))
        yield from guarded("logs", "Run `cacheledger verify`.", _heads(ledger))
        yield from guarded("journal", "Until then, no erasure or backup can finish.", _journal(ledger))
        yield from guarded("policy", again, _policy(ledger))
        if reachable:
            yield from guarded("consumer", again, _consumer(ledger))
        yield from guarded("engines", "Run `cacheledger rebuild`.", _engines(ledger))
        yield from guarded("alerts", "Correct alerts.toml.", _alerts(ledger))


def _signing(ledger: Ledger) -> Iterator[Result]:
    with ledger.database.reading() as connection:
        published = checkpoints.published_keys(connection)
    if not published:
        yield Result("signing", "warning", "Nothing has been signed yet.", "Start `cacheledger consume`.")
    elif not ledger.home.key_file("checkpoint").exists():
        if ledger.database.embedded:
            yield Result("signing", "fault", "The signing key is gone.", _COPY_KEYS)
        else:
            yield Result("signing", "ok", "This host has no signing key: it can read, and cannot consume.")
    elif published[-1] in ledger.verifiers():
        yield Result("signing", "ok", "This host holds the ledger's signing key.")
    else:
        yield Result("signing", "fault", "This host's signing key is not the ledger's.", _COPY_KEYS)


def _heads(ledger: Ledger) -> Iterator[Result]:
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
    yield Result("logs", "ok", f"Each extends its last checkpoint. Entries: {entries:,}.")


def _journal(ledger: Ledger) -> Iterator[Result]:
    with ledger.database.reading() as connection:
        name = checkpoints.ledger_name(connection)
    kept = journal.read([ledger.home.journal], name)  # First, so that it cannot be the newer of the two.
    with ledger.database.reading() as connection:
        held, restored_at = vault.tombstones(connection), journal.restored_at(connection)
    known, latest = kept.tombstones if kept else frozenset(), dict(sorted(held))
    if undone := {mark for mark, at in known if latest.get(mark, -1) < at}:
        found = f"The database was put back to before some erasures. Tombstones it lacks: {len(undone):,}."
        mend = "Run `cacheledger backup`, then `cacheledger restore` into an empty database, and use that."
        yield Result("journal", "fault", found, mend)
    elif held - known and ledger.home.key_file("checkpoint").exists():
        found = f"A restore on this host would not know of {len(held - known):,} of the tombstones."
        yield Result("journal", "warning", found, f"Let a consumer write to {ledger.home.journal}.")
    elif kept and (seen_at := kept.saw(restored_at)):
        yield Result("journal", "ok", f"It was last kept at {iso(seen_at)}.")


def _policy(ledger: Ledger) -> Iterator[Result]:
    if version := ledger.policies().at(now_ms()).version:
        yield Result("policy", "ok", f"Version {version} is in force.")
    else:
        found = "None is in force, so most verdicts are unknown."
        yield Result("policy", "warning", found, "Run `cacheledger policy apply FILE`.")


def _consumer(ledger: Ledger) -> Iterator[Result]:
    home = ledger.home
    if not (ledger.database.embedded or home.key_file("control").exists()):
        found = "This host has no control key, so it cannot tell whether a consumer runs."
        yield Result("consumer", "warning", found, "Run this on a consumer's host too.")
        return
    with ledger.database.reading() as connection:
        name = checkpoints.ledger_name(connection)
    keys = home.keys("control") if home.key_file("control").exists() else []
    mend = "Give every consumer the same keys folder, and each ledger a topic of its own."
    yield heard("consumer", home, {key.name: key.public() for key in keys}, "fault", mend, name)


def _engines(ledger: Ledger) -> Iterator[Result]:
    with Reader(ledger, wait=False) as reader:
        day = coverage(reader, Filters(Period(reader.now - DAY_MS)))
        latest = {boots[-1].boot: boots[-1] for boots in boots_by_replica(reader).values()}
        starts = reader.rows("SELECT boot, warnings FROM starts WHERE len(warnings) > 0")
        kept = reader.set_aside
    start = "Start SGLang with CACHELEDGER_ENGINE set, and run `cacheledger doctor` in its environment."
    running = sum(each.state == "running" for each in day.replicas)
    found = f"Replicas reporting: {running} of {len(day.replicas)}."
    yield Result("engines", "ok", found) if running else Result("engines", "warning", found, start)
    if quiet := [each.name for each in day.replicas if each.state in ("silent", "never_heard")]:
        yield Result("engines", "warning", f"Neither heard nor stopped: {some(quiet)}.", start)
    if skewed := [each for each in latest.values() if each.skew_ms and not each.stopped]:
        words = (skew_in_words(f"{each.engine} replica {each.replica}", each.skew_ms or 0) for each in skewed)
        yield Result("clocks", "warning", some(words), "Synchronise the engine's clock, and restart it.")
    warned = [
        f"{boot.engine}: {warning}"
        for row in starts
        if (boot := latest.get(row["boot"])) and not boot.stopped
        for warning in row["warnings"]
    ]
    if warned:
        yield Result("engines", "warning", f"{some(warned)}.", "Mend that, and restart the engine.")
    if lost := day.events_in("gap") + day.events_in("dropped"):
        found = f"Events missing or dropped in the last day: {lost:,}."
        yield Result("coverage", "warning", found, "`cacheledger report coverage` says where and why.")
    if day.unlabelled_share:
        found = f"{max(day.unlabelled_share, 0.001):.1%} of the last day's requests had no valid context."
        yield Result("coverage", "warning", found, "Have each application sign a context with the client.")
    if kept:
        found = f"Records set aside: {len(kept):,}. The latest: {kept[-1].reason}."
        yield Result("coverage", "warning", found, "Mend the cause, then run `cacheledger set-aside retry`.")


def _alerts(ledger: Ledger) -> Iterator[Result]:
    destinations = read_destinations(ledger.home)
    with ledger.database.reading() as connection:
        failed = outbox.read(connection, tables.outbox.c.state == "failed")
    if failed:
        found = f"Some could not be sent to {some(each.destination for each in failed)}."
        yield Result("alerts", "warning", found, "`cacheledger budgets alerts` says why.")
    elif destinations:
        yield Result("alerts", "ok", f"They go to {some(destinations)}.")
