import msgspec

from cacheledger.core.events import HitSegment, PrivateFields
from cacheledger.core.handles import ERASURE_MARGIN_MS
from cacheledger.core.sealing import ERASED_HANDLE, key_holders, unseal
from ledger.store import vault
from ledger.store.verification import verify_logs
from tests.support.events import T0, entries, eviction, exposure, hit, labels, leaves, send, store

ANNA, SUBJECT, FILE = "k:PSEUDONYM-1", "k:PSEUDONYM-2", "k:PSEUDONYM-3"
MINE = labels(person=ANNA, subjects=(SUBJECT,), document=FILE)
PRIVATE = PrivateFields("OUTSIDE-ID", "OUTSIDE-TRACE", "k:PSEUDONYM-4", fingerprints=("OUTSIDE-PRINT",))


def her_hit(at=T0):
    return hit(person=ANNA, segments=(HitSegment(MINE, 100, 0, "OUTSIDE-PRINT"),), private=PRIVATE, at=at)


def opened(ledger, event):
    with ledger.database.reading() as connection:
        keys = vault.keys(connection, key_holders(event))
    plain = event.sealed and unseal(event.sealed, key_holders(event), keys)
    return msgspec.json.decode(plain, type=PrivateFields) if plain else None


def erase(ledger, name):
    with ledger.database.writing() as connection:
        vault.erase(connection, [name], T0 + 10)
    ledger.database.scrub()


def test_entries_hold_handles_and_never_a_pseudonym_or_external_id(each_ledger):
    send(each_ledger, [her_hit(), store(of=MINE)])
    send(each_ledger, [exposure(of=MINE, consumer_person=ANNA), eviction(of=MINE)])
    written = b"".join(leaves(each_ledger))
    assert b"PSEUDONYM" not in written
    assert b"OUTSIDE" not in written
    first, stored, exposed, evicted = (each.event for each in entries(each_ledger))
    assert first.segments[0].labels == stored.labels == exposed.labels == evicted.labels
    assert first.caller.person == stored.labels.person == exposed.consumer_person
    assert opened(each_ledger, first) == PRIVATE


def test_erasing_any_holder_makes_a_hit_unreadable_and_leaves_the_log_whole(each_ledger):
    send(each_ledger, [her_hit(), hit(person=ANNA, private=PRIVATE)])
    erase(each_ledger, SUBJECT)
    assert [opened(each_ledger, each.event) for each in entries(each_ledger)] == [None, PRIVATE]
    with each_ledger.database.reading() as connection:
        assert [each.problem for each in verify_logs(connection, each_ledger.verifiers())] == [None, None]


def test_an_erased_pseudonym_is_gone_from_the_databases_files(ledger):
    send(ledger, [her_hit()])
    erase(ledger, ANNA)
    files = b"".join(path.read_bytes() for path in ledger.home.folder.glob("ledger.db*"))
    assert (ANNA.encode() in files, SUBJECT.encode() in files) == (False, True)


def test_late_events_and_old_state_do_not_bring_a_link_back(each_ledger):
    erase(each_ledger, ANNA)
    send(each_ledger, [her_hit(), eviction(of=MINE, at=T0 + 9 * ERASURE_MARGIN_MS)])
    late, evicted = (each.event for each in entries(each_ledger))
    assert (late.caller.person, late.sealed, evicted.labels.person) == (ERASED_HANDLE, None, ERASED_HANDLE)
    with each_ledger.database.reading() as connection:
        assert vault.by_pseudonym(connection, [ANNA]) == []


def test_a_person_who_returns_gets_a_handle_that_leads_to_nothing_old(ledger):
    later = T0 + 2 * ERASURE_MARGIN_MS
    send(ledger, [her_hit()])
    erase(ledger, ANNA)
    send(ledger, [her_hit(later), exposure(of=MINE, consumer_person=ANNA, at=later)])
    old, new, reused = (each.event for each in entries(ledger))
    assert new.caller.person not in (old.caller.person, ERASED_HANDLE)
    assert (reused.labels.person, reused.consumer_person) == (ERASED_HANDLE, ERASED_HANDLE)
    assert (opened(ledger, old), opened(ledger, new)) == (None, PRIVATE)
