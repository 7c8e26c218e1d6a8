"""The guarantees that the consumer relies on, tested on both transports."""

import pytest

from cacheledger.transport.record import MAX_RECORD_BYTES, POLL_BYTES, POLL_RECORDS, Record


def numbered(count, key="engine"):
    return [Record(key, {"ce_id": str(n)}, b"%d" % n) for n in range(count)]


def records(deliveries):
    return [each.record for each in deliveries]


def test_records_arrive_whole_once_and_in_order(pipe):
    sent = [*numbered(20), Record("مُحرّك", {"é": "ü", "empty": ""}, bytes(range(256))), Record("", {}, b"")]
    pipe.send(sent)
    source = pipe.source()
    got = pipe.read(source, len(sent))
    assert records(got) == sent
    assert [each.position for each in got] == sorted({each.position for each in got})
    assert pipe.claims == [(got[0].source, got[0].log)]
    assert source.poll(0.3) == []
    assert sum(source.lag().values()) == 0


def test_reading_resumes_at_the_databases_position_and_nowhere_else(pipe):
    pipe.send(sent := numbered(10))
    first = pipe.source()
    got = pipe.read(first, 10, commit=False)
    first.done(got[:2])
    pipe.positions[got[0].source] = got[5].position
    first.close()
    assert records(pipe.read(pipe.source(), 4)) == sent[6:]


def test_a_rewind_delivers_again_what_was_not_stored(pipe):
    pipe.send(sent := numbered(10))
    source = pipe.source()
    pipe.commit(source, pipe.read(source, 10, commit=False)[:3])
    source.rewind()
    assert records(pipe.read(source, 7)) == sent[3:]
    assert len(pipe.claims) == 2


def test_a_failed_claim_reaches_the_caller_and_loses_nothing(pipe):
    pipe.send(sent := numbered(5))
    source = pipe.source()
    pipe.database_is_up = False
    with pytest.raises(ConnectionError, match="the database is down"):
        pipe.read(source, 1)
    pipe.database_is_up = True
    assert records(pipe.read(source, 5)) == sent


def test_polls_are_bounded_and_the_largest_record_passes(pipe):
    sent = numbered(1200) + [Record("engine", {}, bytes([n]) * MAX_RECORD_BYTES) for n in range(5)]
    pipe.send(sent)
    source, got = pipe.source(), []
    while len(got) < len(sent):
        polled = pipe.read(source, 1)
        assert len(polled) <= POLL_RECORDS
        assert sum(len(each.record.data) for each in polled[:-1]) < POLL_BYTES
        got += polled
        assert (sum(source.lag().values()) > 0) == (len(got) < len(sent))
    assert records(got) == sent


def test_later_boots_are_picked_up_even_under_a_name_used_before(pipe):
    source = pipe.source()
    for stream, count in [("first", 9), ("second", 2), ("first", 3), ("first", 12)]:
        pipe.send(sent := numbered(count), stream)
        assert records(pipe.read(source, count)) == sent


def test_a_torn_last_record_is_reported_and_reading_goes_on(pipe):
    writer = pipe.writer()
    for record in (sent := numbered(3)):
        writer.append(record)
    writer.close()
    [file] = pipe.folder.glob("*/*.spool")
    file.write_bytes(file.read_bytes()[:-1])
    pipe.send(sent[:1])
    got = pipe.read(pipe.source(), 4)
    assert records(got) == [*sent[:2], None, sent[0]]
    assert "torn record" in got[2].damage
