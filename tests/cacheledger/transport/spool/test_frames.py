import random

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.transport.record import MAX_RECORD_BYTES, Record
from cacheledger.transport.spool import frames


def framed(records):
    data, spans = b"", []
    for record in records:
        frame = frames.encode(record, len(data))
        spans.append(range(len(data), len(data) + len(frame)))
        data += frame
    return data, spans


def test_the_frame_format_is_fixed():
    assert (
        frames.encode(Record("k", {"a": "b"}, b"data"), 7).hex()
        == "c5434c010000000f000000041427b278a6b812a65b226b222c7b2261223a2262227d5d64617461"
    )


@pytest.mark.parametrize("seed", range(4))
def test_damage_costs_only_the_records_it_touches_however_the_bytes_arrive(seed):
    chance = random.Random(seed)
    quoted = frames.encode(Record("quoted", {}, b"never sent"), 0)
    for _ in range(400):
        sent = [
            Record(str(n), {}, chance.choice([chance.randbytes(chance.randrange(60)), quoted, frames.MAGIC]))
            for n in range(8)
        ]
        clean, spans = framed(sent)
        data = bytearray(clean)
        for _ in range(chance.randrange(4)):
            at = chance.randrange(len(data))
            junk = chance.choice([chance.randbytes(chance.randint(1, 40)), bytes(30), frames.MAGIC])
            data[at : at + len(junk)] = junk
        data = bytes(data[: chance.choice([len(data), chance.randrange(len(data))])])
        found, position = [], 0
        for end in [*sorted(chance.choices(range(len(data) + 1), k=5)), None]:
            for after, each in frames.parse(data[position:end], position, final=end is None):
                found.append(each)
                position = after
        intact = [
            r for r, s in zip(sent, spans, strict=True) if data[s.start : s.stop] == clean[s.start : s.stop]
        ]
        assert [each for each in found if isinstance(each, Record)] == intact
        assert position == len(data)
        all_sound = len(data) in [0, *(span.stop for span in spans)] and clean.startswith(data)
        assert any(isinstance(each, str) for each in found) != all_sound


def test_a_frame_from_a_later_release_is_named_and_passed(monkeypatch):
    record = Record("k", {}, b"")
    with monkeypatch.context() as patch:
        patch.setattr(frames, "VERSION", 2)
        future = frames.encode(record, 0)
    found = [each for _, each in frames.parse(future + frames.encode(record, len(future)), 0, final=True)]
    assert found == ["spool frame of version 2: this release reads version 1", record]


@pytest.mark.parametrize(
    "record", [Record("k", {}, bytes(MAX_RECORD_BYTES + 1)), Record("k" * 20000, {}, b"")]
)
def test_an_oversized_record_is_refused(record):
    with pytest.raises(BadInput, match="oversized record"):
        frames.encode(record, 0)
