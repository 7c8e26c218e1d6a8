"""Loads the demo into a ledger, exactly once. It refuses a ledger that holds any other data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from cacheledger.core.entries import ADMIN_LOG, PolicyApplied, SigningKeyAdded
from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.core.events import Event
from cacheledger.core.policy.model import PolicyHistory
from cacheledger.core.times import HOUR_MS
from cacheledger_app.demo import group
from cacheledger_app.demo.engines import boot_of, run_engine
from cacheledger_app.demo.incidents import DATA_GAP, planted_traffic
from cacheledger_app.demo.traffic import ordinary_traffic
from ingest.consumer.pipeline import drain_spool
from ingest.importers.traces.event_feed import EventFeed, private_spool
from ledger.ledger import Ledger

AUTHOR = "generated demo"
SEND_WAIT_S = 60


def demo_start(ledger: Ledger) -> int | None:
    """Returns the time from which the demo's offsets count, or None if the ledger holds no demo."""
    applied = ledger.admin_actions(PolicyApplied)
    return applied[0].act.effective if applied and applied[0].author == AUTHOR else None


def load_demo(ledger: Ledger, now: int, progress: Callable[[int], None] = lambda _: None) -> bool:
    """Loads what the ledger lacks of the demo, and returns whether any traffic was added.

    The demo ends at the last full hour before its first run. If the home has a Kafka URL, the events are sent
    there for its consumers to fold. `progress` counts deployments.
    """
    _refuse_other_data(ledger)
    kafka_url = ledger.home.kafka_url
    with (
        private_spool(ledger, "demo") as spool,
        _forward_to_kafka(spool, kafka_url) if kafka_url else nullcontext(),
    ):
        start = demo_start(ledger) or now - now % HOUR_MS - group.offset_ms(group.DAYS)
        policies = _load_policies_and_sheets(ledger, start)
        finished = {boot.boot for boot in ledger.boots() if boot.stopped}
        missing = [each for each in group.DEPLOYMENTS if boot_of(each) not in finished]
        requests = [*ordinary_traffic(), *planted_traffic()] if missing else []
        for deployment in missing:
            keys = ledger.home.engine_keys(deployment.engine)
            feed = EventFeed(ledger, spool, keys, boot_of(deployment), deployment.replica, fold=False)
            emit = (
                partial(_emit_unless_in_outage, feed, start)
                if deployment.engine == DATA_GAP.engine
                else feed.emit
            )
            run_engine(deployment, requests, policies, keys, start, emit)
            feed.close(start + group.offset_ms(deployment.last_day))
            if not kafka_url:  # Folding once per deployment is quicker than once per batch.
                drain_spool(ledger, spool)
            progress(1)
    return bool(missing)


@contextmanager
def _forward_to_kafka(spool: Path, url: str) -> Iterator[None]:
    from cacheledger.transport.kafka import Forwarder

    forwarder = Forwarder(spool, url)
    forwarder.start()
    try:
        yield
        if not forwarder.stop(SEND_WAIT_S):
            raise Unavailable(f"not all of the demo was sent to Kafka: {forwarder.problem or 'it timed out'}")
    finally:
        forwarder.stop(0)


def _refuse_other_data(ledger: Ledger) -> None:
    demo_boots = {boot_of(each) for each in group.DEPLOYMENTS}
    actions = ledger.sizes().get(ADMIN_LOG, 0) - len(ledger.admin_actions(SigningKeyAdded))
    if (
        any(boot.boot not in demo_boots for boot in ledger.boots())
        or (actions and demo_start(ledger) is None)
        or any(ledger.home.spool.glob("*/*"))
    ):
        raise BadInput(
            f"the ledger of {ledger.home.folder} holds other data, and generated data must not mix with it; "
            "give the demo a new folder with --home, and no CACHELEDGER_DATABASE_URL"
        )


def _load_policies_and_sheets(ledger: Ledger, start: int) -> PolicyHistory:
    applied = [each for each in ledger.admin_actions(PolicyApplied) if each.author == AUTHOR]
    for text in group.policy_texts(start)[len(applied) :]:
        ledger.apply_policy(text, "the demo's policy", AUTHOR)
    for act in (group.rates(start), group.owners(start), group.budgets()):
        if not any(each.author == AUTHOR for each in ledger.admin_actions(type(act))):
            ledger.record(act, AUTHOR)
    return ledger.policies()


def _emit_unless_in_outage(feed: EventFeed, start: int, event: Event) -> None:
    if DATA_GAP.start <= event.at - start < DATA_GAP.end:
        feed.lose()
    else:
        feed.emit(event)
