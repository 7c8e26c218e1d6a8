"""Checks of the ledger itself. The facts come from `ledger.services.health`; this module words them."""

from collections.abc import Iterator

from cacheledger.clock import Clock
from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.core.times import format_instant
from cacheledger.home import Home
from cacheledger_app.doctor.archive import check_archive, check_storage
from cacheledger_app.doctor.controls import check_heartbeat
from cacheledger_app.doctor.results import CheckResult, abbreviate_list, errors_as_faults
from cacheledger_app.doctor.trino import check_trino
from ledger.access import SYSTEM
from ledger.analytics.controls_outages import describe_outages
from ledger.analytics.coverage_gaps import describe_skew
from ledger.ledger import Ledger
from ledger.services import health
from ledger.services.alerts.destinations import read_destinations
from ledger.services.dead_letters import list_dead_letters

_COPY_KEYS = "Copy the keys folder from the home that made or last rotated them."
_FIX_DATABASE = "Fix the database, and run this again."
_START_ENGINE = "Start SGLang or vLLM with CACHELEDGER_ENGINE set, and run `cacheledger doctor` there."


def check_ledger(home: Home, clock: Clock, kafka_ok: bool) -> Iterator[CheckResult]:
    try:
        ledger = Ledger(home, clock=clock)
    except (BadInput, Unavailable) as error:
        advice = "Start or restore it, or correct CACHELEDGER_DATABASE_URL."
        yield CheckResult("database", "fault", str(error), advice)
        return
    with ledger:
        yield CheckResult("database", "ok", f"{ledger.database.name} answers, and its schema is current.")
        yield from errors_as_faults("signing", _FIX_DATABASE, _check_signing_key(ledger))
        yield from errors_as_faults("keys", _COPY_KEYS, _check_keys(ledger))
        advice = "Start or mount it, or correct CACHELEDGER_STORAGE_URL."
        yield from errors_as_faults("storage", advice, check_storage(ledger))
        yield from errors_as_faults("archive", "Run `cacheledger verify`.", check_archive(ledger))
        yield from errors_as_faults("logs", "Run `cacheledger verify`.", _check_log_heads(ledger))
        yield from errors_as_faults("projections", "Run `cacheledger verify`.", _check_projections(ledger))
        advice = "No erasure or backup can finish until this is fixed."
        yield from errors_as_faults("journal", advice, _check_journal(ledger))
        yield from errors_as_faults("policy", _FIX_DATABASE, _check_policy(ledger))
        if kafka_ok:
            yield from errors_as_faults("consumer", _FIX_DATABASE, _check_consumer(ledger))
        yield from errors_as_faults("engines", "Run `cacheledger rebuild`.", _check_engines(ledger))
        yield from errors_as_faults("alerts", "Correct alerts.toml.", _check_alerts(ledger))
        if home.trino_url:
            advice = "Start Trino, or correct CACHELEDGER_TRINO_URL or its catalog. See docs/history.md."
            yield from errors_as_faults("trino", advice, check_trino(ledger))


def _check_signing_key(ledger: Ledger) -> Iterator[CheckResult]:
    match health.signing_key_status(ledger, SYSTEM):
        case "unpublished":
            found = "Nothing has been signed yet."
            yield CheckResult("signing", "warning", found, "Start `cacheledger consume`.")
        case "absent" if ledger.database.embedded:
            yield CheckResult("signing", "fault", "The signing key is missing.", _COPY_KEYS)
        case "absent":
            yield CheckResult("signing", "ok", "This host has no signing key: it can read, but not consume.")
        case "current":
            yield CheckResult("signing", "ok", "This host holds the ledger's signing key.")
        case "mismatched":
            yield CheckResult("signing", "fault", "This host's signing key is not the ledger's.", _COPY_KEYS)


def _check_keys(ledger: Ledger) -> Iterator[CheckResult]:
    for problem in health.key_problems(ledger, SYSTEM):
        yield CheckResult("keys", "fault", problem, _COPY_KEYS)


def _check_log_heads(ledger: Ledger) -> Iterator[CheckResult]:
    entries = health.check_log_heads(ledger, SYSTEM)
    health.check_controls(ledger, SYSTEM)
    yield CheckResult("logs", "ok", f"Each log extends its last checkpoint. Entries: {entries:,}.")


def _check_projections(ledger: Ledger) -> Iterator[CheckResult]:
    if damaged := health.repair_projections(ledger, SYSTEM):
        found = f"{damaged} was damaged or missing, and has been derived again from the logs."
        yield CheckResult("projections", "warning", found, "Check this host's disk.")


def _check_journal(ledger: Ledger) -> Iterator[CheckResult]:
    status = health.journal_status(ledger, SYSTEM)
    if status.undone_erasures:
        found = (
            "The database was rolled back to before some erasures. "
            f"Tombstones that it lacks: {status.undone_erasures:,}."
        )
        advice = "Run `cacheledger backup`, then `cacheledger restore` into an empty database, and use that."
        yield CheckResult("journal", "fault", found, advice)
    elif status.unjournalled_tombstones and ledger.has_signing_key():
        found = f"A restore on this host would miss {status.unjournalled_tombstones:,} of the tombstones."
        yield CheckResult("journal", "warning", found, f"Let a consumer write to {ledger.home.journal}.")
    elif status.updated_at:
        yield CheckResult("journal", "ok", f"It was last updated at {format_instant(status.updated_at)}.")


def _check_policy(ledger: Ledger) -> Iterator[CheckResult]:
    if version := ledger.policies().at(ledger.clock.now_ms()).version:
        yield CheckResult("policy", "ok", f"Version {version} is in force.")
    else:
        found = "No policy is in force, so most verdicts are unknown."
        yield CheckResult("policy", "warning", found, "Run `cacheledger policy apply FILE`.")


def _check_consumer(ledger: Ledger) -> Iterator[CheckResult]:
    home = ledger.home
    has_control_key = home.key_file("control").exists()
    if not (ledger.database.embedded or has_control_key):
        found = "This host has no control key, so it cannot tell whether a consumer is running."
        yield CheckResult("consumer", "warning", found, "Run this on a consumer's host too.")
        return
    verifiers = {key.name: key.public() for key in home.held_keys("control")}
    advice = "Give every consumer the same keys folder, and each ledger a topic of its own."
    yield check_heartbeat("consumer", home, ledger.clock, verifiers, "fault", advice, ledger.name())


def _check_engines(ledger: Ledger) -> Iterator[CheckResult]:
    engines = health.engine_health(ledger, SYSTEM)
    day = engines.last_day
    running = sum(each.state == "running" for each in day.replicas)
    found = f"Replicas reporting: {running} of {len(day.replicas)}."
    if day.unused_engines:
        found = f"Only imported usage is recorded. Never heard: {abbreviate_list(day.unused_engines)}."
        yield CheckResult("engines", "ok", found)
        return
    if running:
        yield CheckResult("engines", "ok", found)
    else:
        yield CheckResult("engines", "warning", found, _START_ENGINE)
    if silent := [each.name for each in day.replicas if each.state in ("silent", "never_heard")]:
        found = f"Not reporting, and not known to have stopped: {abbreviate_list(silent)}."
        yield CheckResult("engines", "warning", found, _START_ENGINE)
    if engines.skewed:
        found = abbreviate_list(
            describe_skew(f"{each.engine} replica {each.replica}", each.skew_ms or 0)
            for each in engines.skewed
        )
        yield CheckResult("clocks", "warning", found, "Synchronise the engine's clock, and restart it.")
    if engines.warnings:
        found = abbreviate_list(f"{engine}: {warning}" for engine, warning in engines.warnings)
        yield CheckResult("engines", "warning", f"{found}.", "Fix that, and restart the engine.")
    if lost := day.events_in("gap") + day.events_in("dropped"):
        found = f"Events missing or dropped in the last day: {lost:,}."
        yield CheckResult("coverage", "warning", found, "`cacheledger report coverage` says where and why.")
    for found in describe_outages(day.controls_outages):
        advice = "Keep a consumer running, and choose `outage_grace_s` in the policy."
        yield CheckResult("coverage", "warning", found, advice)
    if day.unlabelled_share:
        found = f"{max(day.unlabelled_share, 0.001):.1%} of the last day's requests had no valid credential."
        advice = "Give each application a key, from `cacheledger api-keys create`."
        yield CheckResult("coverage", "warning", found, advice)
    if letters := list_dead_letters(ledger, SYSTEM):
        found = f"Dead letters: {len(letters):,}. The latest: {letters[-1].reason}."
        advice = "Fix the cause, then run `cacheledger set-aside retry`."
        yield CheckResult("coverage", "warning", found, advice)


def _check_alerts(ledger: Ledger) -> Iterator[CheckResult]:
    destinations = read_destinations(ledger.home)
    if failed := health.failed_alert_destinations(ledger, SYSTEM):
        found = f"Some alerts could not be sent to {abbreviate_list(failed)}."
        yield CheckResult("alerts", "warning", found, "`cacheledger budgets alerts` says why.")
    elif destinations:
        yield CheckResult("alerts", "ok", f"Alerts go to {abbreviate_list(destinations)}.")
