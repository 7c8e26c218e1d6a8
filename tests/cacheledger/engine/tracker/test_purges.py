"""The tracker's half of purges and expiry, fed the messages that a scheduler sends."""

from array import array
from itertools import count

import msgspec

from cacheledger.core.context import Context, Label
from cacheledger.core.controls import ControlTarget, Purge
from cacheledger.core.enforcement.ruling import fork_value
from cacheledger.core.events import (
    Acknowledgement,
    CacheContract,
    DecisionEvent,
    EventLoss,
    Eviction,
    Exposure,
    PurgeProgress,
)
from cacheledger.core.keys import pseudonym
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.model import Policy
from cacheledger.engine.messages import (
    CacheCleared,
    ControlsAdopted,
    DuplicatesPromoted,
    EvictAck,
    MessagesLost,
    PagesCopied,
    PagesRemoved,
    PagesStored,
    QueueChanged,
    RefusalDecided,
    ReplicaStarted,
    RequestAdmitted,
    RequestFinished,
    decode_messages,
    encode_message,
)
from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.tracker.message_handler import MessageHandler
from cacheledger.engine.tracker.purge_coordinator import MAX_COMMAND_ELEMENTS
from tests.support.tracking import KEYS, SECRET, Events

PUBLIC, PRIVATE = 8, 12
ANA = Purge(5, ControlTarget(entity="a", people=(pseudonym(SECRET, "person", "a", "ana"),)))
FLUSH = Purge(5, ControlTarget(), flush=True)


def metadata_for(user, version=1, expires_at=(), store_until=None):
    """A public system prompt, then the user's words under a fork of their own."""
    spans = [Span("system", [Label(scope="public")]), Span("user")]
    labelled = label_prompt(Policy(), Context("a", user=user), spans, SECRET)
    salt = int.from_bytes(SECRET.digest(user, version, size=7))
    return RequestMetadata(
        labelled,
        (PUBLIC, PRIVATE),
        decision=DecisionEvent(0, "-", "a", "cached", controls_version=version),
        forks=((0, 1), (PUBLIC, salt), (PUBLIC + PRIVATE, salt + 1)),
        expires_at=expires_at,
        store_until=store_until,
    )


def encode(metadata):
    return msgspec.json.encode(metadata).decode()


class Replica:
    def __init__(self, tiers=("device",), **more):
        self.events, self.commands, self.now = Events(), [], 1000
        started = ReplicaStarted(0, CacheContract("m", tiers=tiers), [], [], **more)
        self.handler = MessageHandler(started, KEYS, "0" * 16, self.events.append, self.commands.append)
        self._keys, self._pages = count(), count()

    def send(self, *messages):
        for message in messages:
            self.handler.handle(next(decode_messages(bytearray(encode_message(message)))), self.now)

    def admit(self, metadata, cached=0):
        key, tokens = next(self._keys), array("q", range(PUBLIC + PRIVATE)).tobytes()
        self.send(
            RequestAdmitted(self.now, key, encode(metadata), "id", 0, tokens, (None, None), (cached, 0, 0))
        )
        return key

    def finish(self, key, start, output=()):
        """Stores from `start` to the end, and gives those pages."""
        end, output_bytes = PUBLIC + PRIVATE + len(output), array("q", output).tobytes()
        pages = [next(self._pages) for _ in range(start, end)]
        self.send(
            PagesStored(self.now, key, end, pages, output_bytes),
            RequestFinished(self.now, key, output_bytes, None, False),
        )
        return pages

    def serve(self, metadata, cached=0):
        return self.finish(self.admit(metadata, cached), cached)

    def adopt(self, version, *purges, worker=0, workers=1):
        self.send(ControlsAdopted(self.now, version, purges, worker, workers))
        return self.wait()

    def wait(self, ms=1000):
        """Returns the targets of any evict commands. Each command is acknowledged, but nothing is evicted."""
        self.now += ms
        self.commands.clear()
        self.handler.tick(self.now)
        self.send(*[EvictAck() for _ in self.commands])
        return [target for command in self.commands for target in command.targets]

    def evict(self, pages, cause="purge"):
        self.send(PagesRemoved(self.now, pages, "device", None, cause))
        return self.wait()

    def state(self):
        last = self.events.of(PurgeProgress)[-1]
        return last.evicted, last.remaining, last.in_flight, last.unobserved


def test_an_evict_command_is_sent_again_ever_more_slowly_until_it_is_acknowledged():
    replica = Replica()
    pages = replica.serve(metadata_for("ana"))
    replica.send(ControlsAdopted(replica.now, 2, (ANA,)))
    sent_at = []
    for second in range(40):
        replica.handler.tick(replica.now + second * 1000)
        if len(replica.commands) > len(sent_at):
            sent_at.append(second)
    assert sent_at == [0, 5, 15, 35]
    assert [[target.start for target in each.targets] for each in replica.commands] == [[PUBLIC]] * 4

    replica.now += 40_000
    replica.send(EvictAck())
    assert [target.start for target in replica.wait()] == [PUBLIC]
    replica.evict(pages[PUBLIC:])
    assert replica.wait(60_000) == []


def test_the_tracker_follows_forked_keys_so_equal_text_has_its_own_writer():
    replica = Replica()
    replica.serve(metadata_for("ana"))
    replica.serve(metadata_for("bo"), PUBLIC)
    replica.admit(metadata_for("ana"), PUBLIC + PRIVATE)
    ana, _, again = (decision.request for decision in replica.events.of(DecisionEvent))
    assert [(each.request, each.writer) for each in replica.events.of(Exposure)] == [(again, ana)]
    assert not replica.events.of(Eviction)


def test_a_purge_targets_only_what_it_covers_and_stays_pending_until_the_eviction_is_seen():
    replica, metadata = Replica(), metadata_for("ana")
    pages = replica.finish(replica.admit(metadata), 0, output=[77, 78])
    replica.serve(metadata_for("bo"), PUBLIC)
    (target,) = replica.adopt(6, ANA)
    key = array("q", [*range(PUBLIC + PRIVATE), 77, 78])
    for position, salt in metadata.forks:
        key[position] = fork_value(salt, key[position])
    assert (target.elements, target.start, target.cause) == (key.tobytes(), PUBLIC, "purge")
    assert replica.wait() == [target]
    assert replica.state() == ({}, {"device": PRIVATE + 2}, 0, False)

    assert replica.evict(pages[PUBLIC:]) == []
    assert replica.state() == ({"device": PRIVATE + 2}, {}, 0, False)
    assert {each.cause for each in replica.events.of(Eviction)} == {"purge"}
    replica.serve(metadata_for("ana", version=6), PUBLIC)
    assert replica.wait() == [] and len(replica.events.of(PurgeProgress)) == 2


def test_what_a_running_or_waiting_request_stores_after_a_purge_goes_too():
    replica = Replica()
    running, _ = replica.admit(metadata_for("ana")), replica.admit(metadata_for("bo"))
    replica.admit(metadata_for("ana", store_until=PUBLIC))
    replica.send(
        QueueChanged({"r1": encode(metadata_for("ana", 2)), "r2": encode(metadata_for("ana", 3))}, [])
    )
    assert replica.adopt(6, ANA) == []
    assert replica.state() == ({}, {}, 3, False)

    first = replica.finish(running, 0)
    second = replica.serve(metadata_for("ana", 2), PUBLIC)
    replica.send(QueueChanged({}, ["r1", "r2"]))
    assert len(replica.wait()) == 2
    assert replica.state() == ({}, {"device": 2 * PRIVATE}, 0, False)
    replica.evict(first[PUBLIC:] + second)
    assert replica.state() == ({"device": 2 * PRIVATE}, {}, 0, False)


def test_a_request_decided_before_a_purge_opens_it_again_however_late_it_comes():
    replica = Replica()
    replica.adopt(6, ANA)
    replica.serve(metadata_for("ana", version=5))
    assert len(replica.wait()) == 1
    assert replica.state() == ({}, {"device": PRIVATE}, 0, False)


def test_a_purge_found_at_start_is_reported_once_with_nothing_evicted_and_flushes_nothing():
    replica = Replica()
    replica.adopt(7, FLUSH, msgspec.structs.replace(ANA, id=6))
    replica.serve(metadata_for("ana", version=7))
    replica.adopt(8, FLUSH)
    assert replica.commands == []
    assert [(each.purge, each.evicted, each.remaining) for each in replica.events.of(PurgeProgress)] == [
        (5, {}, {}),
        (6, {}, {}),
    ]
    assert [each.version for each in replica.events.of(Acknowledgement)] == [7, 8]


def test_a_flush_is_requested_again_until_the_engine_has_emptied_its_cache():
    replica = Replica()
    replica.serve(metadata_for("ana"))
    replica.adopt(6, FLUSH)
    replica.wait()
    assert [command.flush for command in replica.commands] == [True]
    assert replica.state() == ({}, {"device": PUBLIC + PRIVATE}, 0, False)
    replica.send(CacheCleared(replica.now))
    replica.wait()
    assert (replica.commands, replica.state()) == ([], ({"device": PUBLIC + PRIVATE}, {}, 0, False))


def test_after_a_loss_a_purge_is_unobserved_until_a_flush():
    replica = Replica()
    replica.serve(metadata_for("ana"))
    replica.send(MessagesLost(replica.now, 3, "hand-off full", []))
    replica.adopt(6, ANA)
    assert replica.state() == ({}, {}, 0, True)
    replica.send(CacheCleared(replica.now))
    replica.wait()
    assert replica.state() == ({}, {}, 0, False)


def test_a_copy_in_a_tier_that_cannot_be_evicted_from_remains():
    replica = Replica(tiers=("device", "host"))
    pages = replica.serve(metadata_for("ana"))
    replica.send(PagesCopied(replica.now, pages, "host"))
    replica.adopt(6, ANA)
    assert replica.evict(pages[PUBLIC:]) == []
    assert replica.state() == ({"device": PRIVATE}, {"host": PRIVATE}, 0, False)


def test_expired_state_is_evicted_with_no_request_to_prompt_it():
    replica = Replica()
    pages = replica.serve(metadata_for("ana", expires_at=(None, 5000, 5000)))
    replica.serve(metadata_for("bo", expires_at=(None, 9000, 9000)), PUBLIC)
    assert replica.wait(3999) == []
    assert [(target.start, target.cause) for target in replica.wait(1)] == [(PUBLIC, "expiry")]
    assert replica.evict(pages[PUBLIC:], "expiry") == []
    assert len(replica.wait(3000)) == 1


def test_with_several_http_workers_nothing_is_acknowledged_or_complete_until_all_have_it():
    replica = Replica()
    replica.adopt(6, ANA, worker=1, workers=2)
    replica.adopt(4, worker=2, workers=2)
    assert not replica.events.of(PurgeProgress)
    replica.adopt(6, ANA, worker=2, workers=2)
    assert [each.version for each in replica.events.of(Acknowledgement)] == [4, 6]
    assert replica.state() == ({}, {}, 0, False)


def test_a_large_purge_goes_in_parts_that_reach_every_leaf_though_none_can_be_evicted():
    replica = Replica()
    for n in range(200):
        replica.serve(metadata_for(f"user-{n}"), PUBLIC if n else 0)
    parts = [replica.adopt(6, Purge(5, ControlTarget(entity="a")))] + [replica.wait(1) for _ in range(5)]
    assert max(map(len, parts)) == MAX_COMMAND_ELEMENTS // 1024
    assert len({target.elements for part in parts for target in part}) == 200
    assert not replica.events.of(EventLoss)


def test_a_refused_request_has_a_decision_with_a_handle_of_its_own():
    replica = Replica()
    replica.serve(metadata_for("ana"))
    replica.send(RefusalDecided(DecisionEvent(1, "-", "a", "refused")))
    served, refused = replica.events.of(DecisionEvent)
    assert refused.outcome == "refused" and "-" != refused.request != served.request


def test_a_duplicate_serves_nobody_until_it_is_promoted_and_is_purged_by_its_own_pages():
    replica = Replica()
    first = replica.serve(metadata_for("ana"))
    second = replica.admit(metadata_for("ana"), PUBLIC)
    copies = list(range(100, 100 + PRIVATE))
    replica.send(PagesStored(replica.now, second, PUBLIC + PRIVATE, copies, b"", duplicates=True))
    replica.send(RequestFinished(replica.now, second, b"", None, False))
    replica.admit(metadata_for("ana"), PUBLIC + PRIVATE)
    replica.send(
        PagesRemoved(replica.now, first[: -5 - 1 : -1], "device", None), DuplicatesPromoted(copies[-5:])
    )
    replica.admit(metadata_for("ana"), PUBLIC + PRIVATE)
    served = [(int(each.writer[-1]), each.tokens) for each in replica.events.of(Exposure)]
    assert served == [(0, PRIVATE), (0, PRIVATE - 5), (1, 5)]
    targeted = {page for target in replica.adopt(2, ANA) for page in array("q", target.pages)}
    assert targeted == {*first[PUBLIC:-5], *copies}


def test_untracked_copies_leave_a_purge_unobserved_unless_nobody_was_served_before_it():
    used, fresh = Replica(untracked_copies=True), Replica(untracked_copies=True)
    used.serve(metadata_for("bo"))
    for replica, unobserved in ((used, True), (fresh, False)):
        replica.adopt(2, ANA)
        assert replica.events.of(PurgeProgress)[-1].unobserved == unobserved
