import errno
import os
import shutil
import subprocess
import sys
import threading

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.transport.record import Record
from cacheledger.transport.spool import SpoolBusy, SpoolWriter, frames
from cacheledger.transport.spool.writer import FILE_AGE_S, RECOUNT_S
from tests.support.data import CHECKOUT

RECORD = Record("engine", {}, b"x" * 1000)


def test_the_size_limit_covers_the_folder_and_consuming_makes_room(spool):
    both = [spool.writer(name, max_bytes=50_000) for name in "ab"]
    accepted = 0
    for n in range(200):
        spool.clock.advance(20 * RECOUNT_S)
        accepted += both[n % 2].append(RECORD)
    assert 49_000 < both[0].size_bytes() <= 50_000
    source = spool.source()
    assert [each.record for each in spool.read(source, accepted)] == [RECORD] * accepted
    assert source.poll(0) == []
    spool.clock.advance(2 * RECOUNT_S)
    assert both[0].append(RECORD)


@pytest.mark.parametrize("written", [0, 300])
def test_a_full_disk_refuses_the_record_and_leaves_no_half(spool, monkeypatch, written):
    writer, source, write = spool.writer(), spool.source(), os.write
    assert writer.append(RECORD)

    def full(descriptor, data):
        if not written:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data[:written])

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        assert not writer.append(RECORD)
        assert not writer.append(RECORD)
    assert writer.append(RECORD)
    writer.close()
    assert [each.record for each in source.poll(0)] == [RECORD] * 2


def test_half_a_record_is_damage_only_once_its_writer_is_dead(spool):
    script = (
        "import os, pathlib, sys\n"
        "from cacheledger.transport.record import Record\n"
        "from cacheledger.transport.spool import SpoolWriter\n"
        "writer, write = SpoolWriter(pathlib.Path(sys.argv[1]), 'boot'), os.write\n"
        "writer.append(Record('k', {}, b'whole'))\n"
        "os.write = lambda to, data: (write(to, data[:30]), print(flush=True), input())\n"
        "writer.append(Record('k', {}, b'half' * 9))\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, spool.folder], cwd=CHECKOUT, **pipes) as child:
        child.stdout.readline()
        source = spool.source()
        assert [each.record.data for each in spool.read(source, 1)] == [b"whole"]
        assert source.poll(0.1) == []
        child.kill()
    assert [each.damage for each in spool.read(source, 1)] == [
        "torn record: the writer stopped after 30 bytes of it"
    ]
    assert list(spool.folder.iterdir()) == []


def test_a_corrupt_length_is_reported_while_the_writer_lives(spool):
    writer = spool.writer()
    for _ in range(3):
        writer.append(RECORD)
    [file] = spool.folder.glob("*/*.spool")
    with file.open("r+b") as opened:
        opened.seek(len(frames.encode(RECORD, 0)) + 9)
        opened.write(b"\x01")
    got = spool.source().poll(0)
    assert [each.record for each in got] == [RECORD, None, RECORD]
    assert got[1].damage.startswith("corrupt")


def test_a_file_removed_before_it_was_read_is_reported(spool):
    writer = spool.writer(max_bytes=8000)
    for _ in range(3):
        writer.append(RECORD)
    sorted(spool.folder.glob("*/*.spool"))[1].unlink()
    got = spool.source().poll(0)
    assert [each.record for each in got] == [RECORD, None, RECORD]
    assert "removed from the spool" in got[1].damage


def test_records_stay_until_done_and_no_longer(spool):
    writer, source = spool.writer(), spool.source()
    writer.append(RECORD)
    spool.clock.advance(FILE_AGE_S)
    writer.sync()
    got = source.poll(0)
    assert source.poll(0) == []
    assert writer.size_bytes() > 1000
    source.done(got)
    assert writer.size_bytes() == 0
    writer.close()
    source.poll(0)
    assert list(spool.folder.iterdir()) == []


def test_an_outage_does_not_make_a_file_for_every_heartbeat(spool):
    writer = spool.writer()
    for _ in range(50):
        assert writer.append(RECORD)
        spool.clock.advance(FILE_AGE_S)
    assert len(list(spool.folder.glob("*/*.spool"))) == 2


def test_a_writer_outlives_the_removal_of_its_folder(spool):
    writer = spool.writer()
    writer.append(RECORD)
    shutil.rmtree(spool.folder)
    spool.clock.advance(FILE_AGE_S)
    assert writer.append(RECORD)
    assert [each.record for each in spool.source().poll(0)] == [RECORD]


def test_a_busy_stream_does_not_starve_another(spool):
    spool.send([RECORD] * 2000, "a")
    spool.send([RECORD], "b")
    source = spool.source()
    assert "spool:b" in {each.source for each in source.poll(0) + source.poll(0)}


def test_a_folder_has_one_reader_and_a_stream_one_writer(spool):
    for opening in (spool.source, spool.writer):
        first = opening()
        with pytest.raises(SpoolBusy, match="another process"):
            opening()
        first.close()
        opening()


@pytest.mark.parametrize("name", ["", "..", "../out", "a/b"])
def test_a_stream_name_stays_inside_the_folder(tmp_path, name):
    with pytest.raises(BadInput, match="cannot name a spool stream"):
        SpoolWriter(tmp_path, name)


def test_nothing_is_lost_while_writers_come_and_go_beside_the_reader(spool):
    def write(stream):
        for boot in range(20):
            writer = SpoolWriter(spool.folder, stream, max_bytes=400_000)
            for n in range(boot * 30, boot * 30 + 30):
                while not writer.append(Record(stream, {"n": str(n)}, bytes(3000))):
                    pass
            writer.close()

    threads = [threading.Thread(target=write, args=[name], daemon=True) for name in "ab"]
    for thread in threads:
        thread.start()
    got = spool.read(spool.source(), 1200)
    for thread in threads:
        thread.join()
    assert [each.damage for each in got if each.damage] == []
    for name in "ab":
        assert [int(each.record.headers["n"]) for each in got if each.record.key == name] == list(range(600))
