"""Which checks a host gets: a ledger's, an engine's, or both."""

import os
from collections.abc import Iterator

from cacheledger.home import Home
from cacheledger_app.doctor import broker, engine, host
from cacheledger_app.doctor.results import CheckResult, errors_as_faults


def run_checks(home: Home) -> Iterator[CheckResult]:
    has_ledger = bool(home.database_url) or (home.folder / "ledger.db").exists()
    has_engine = any(os.environ.get(f"CACHELEDGER_{name}", "").strip() for name in ("ENGINE", "ENGINE_KEYS"))
    yield from errors_as_faults(
        "home", "Set CACHELEDGER_HOME to a folder of this user's.", host.check_home(home)
    )
    yield from errors_as_faults(
        "keys", "Copy the file again from a consumer's home or a backup.", host.check_keys(home)
    )
    yield from errors_as_faults("spool", "Let this user read the spool.", host.check_spool(home))
    reachable = True
    if home.kafka_url:
        mend = "Start the brokers, or correct CACHELEDGER_KAFKA_URL."
        for result in errors_as_faults("kafka", mend, broker.check_topic(home.kafka_url)):
            reachable &= result.status != "fault"
            yield result
    if has_ledger:
        from cacheledger_app.doctor import ledger_checks  # An engine's host needs no database library.

        yield from ledger_checks.check_ledger(home, reachable)
    elif not has_engine:
        mend = "Set CACHELEDGER_HOME or CACHELEDGER_DATABASE_URL, or begin one with `cacheledger init`."
        yield CheckResult("database", "fault", f"There is no ledger in {home.folder}.", mend)
    if has_engine:
        yield from errors_as_faults(
            "plugin", "Correct that setting.", engine.check_plugin(home, has_ledger, reachable)
        )
