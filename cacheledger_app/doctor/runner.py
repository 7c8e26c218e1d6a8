"""Runs the checks that apply to this host: those of a ledger, of an engine, or both."""

import os
from collections.abc import Iterator

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.home import Home
from cacheledger_app.doctor import broker, engine, host
from cacheledger_app.doctor.results import CheckResult, errors_as_faults


def run_checks(home: Home, clock: Clock = SYSTEM_CLOCK) -> Iterator[CheckResult]:
    # The lock file and the journal outlive a lost database.
    traces = (home.folder / "ledger.db", home.folder / "ledger.db.lock", home.journal)
    has_ledger = bool(home.database_url) or any(each.exists() for each in traces)
    has_engine = any(os.environ.get(f"CACHELEDGER_{name}", "").strip() for name in ("ENGINE", "ENGINE_KEYS"))
    yield from errors_as_faults(
        "home", "Set CACHELEDGER_HOME to a folder that this user owns.", host.check_home(home)
    )
    yield from errors_as_faults(
        "keys", "Copy the file again from a consumer's home or a backup.", host.check_keys(home)
    )
    yield from errors_as_faults("spool", "Let this user read the spool.", host.check_spool(home, clock))
    kafka_ok = True
    if home.kafka_url:
        advice = "Start the brokers, or correct CACHELEDGER_KAFKA_URL."
        for result in errors_as_faults("kafka", advice, broker.check_topic(home.kafka_url)):
            if result.status == "fault":
                kafka_ok = False
            yield result
    if has_ledger:
        from cacheledger_app.doctor import ledger_checks  # An engine's host needs no database library.

        yield from ledger_checks.check_ledger(home, clock, kafka_ok)
    elif not has_engine:
        advice = "Set CACHELEDGER_HOME or CACHELEDGER_DATABASE_URL, or create one with `cacheledger init`."
        yield CheckResult("database", "fault", f"There is no ledger in {home.folder}.", advice)
    if has_engine:
        yield from errors_as_faults(
            "plugin", "Correct that setting.", engine.check_plugin(home, clock, has_ledger, kafka_ok)
        )
