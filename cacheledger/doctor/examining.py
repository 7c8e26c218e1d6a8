"""Which checks a host gets: a ledger's, an engine's, or both."""

import os
from collections.abc import Iterator

from cacheledger.doctor import broker, engine, host
from cacheledger.doctor.results import Result, guarded
from ledger.home import Home


def examine(home: Home) -> Iterator[Result]:
    has_ledger = bool(home.database_url) or (home.folder / "ledger.db").exists()
    has_engine = any(os.environ.get(f"CACHELEDGER_{name}", "").strip() for name in ("ENGINE", "ENGINE_KEYS"))
    yield from guarded("home", "Set CACHELEDGER_HOME to a folder of this user's.", host.folder(home))
    yield from guarded("keys", "Copy the file again from a consumer's home or a backup.", host.keys(home))
    yield from guarded("spool", "Let this user read the spool.", host.spool(home))
    reachable = True
    if home.kafka_url:
        mend = "Start the brokers, or correct CACHELEDGER_KAFKA_URL."
        for result in guarded("kafka", mend, broker.topic(home.kafka_url)):
            reachable &= result.status != "fault"
            yield result
    if has_ledger:
        from cacheledger.doctor import records  # An engine's host needs no database library.

        yield from records.everything(home, reachable)
    elif not has_engine:
        mend = "Set CACHELEDGER_HOME or CACHELEDGER_DATABASE_URL, or begin one with `cacheledger init`."
        yield Result("database", "fault", f"There is no ledger in {home.folder}.", mend)
    if has_engine:
        yield from guarded("plugin", "Correct that setting.", engine.plugin(home, has_ledger, reachable))
