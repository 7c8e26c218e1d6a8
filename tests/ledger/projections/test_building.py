import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from filelock import FileLock

from ledger.core.events import Private
from ledger.home import Home
from ledger.ledger import Ledger
from ledger.projections import building, catch_up, rebuild
from ledger.reports.coverage import coverage
from ledger.reports.reader import Reader
from ledger.store import vault
from tests.support.events import T0, hit, send, start


@pytest.fixture
def ledger(tmp_path):
    with Ledger(Home(tmp_path / "it's [a]=home")) as opened:
        send(opened, [start(), hit()])
        yield opened


def requests(ledger):
    with Reader(ledger) as reader:
        return [row["request"] for row in reader.rows("SELECT request FROM hits ORDER BY entry")]


def test_small_parts_merge_under_an_open_reader_and_a_rebuild_agrees(ledger):
    with Reader(ledger) as early:
        for number in range(8):
            send(ledger, [hit(f"n{number}")])
            catch_up(ledger)
        assert early.row("SELECT count(*) AS n FROM hits") == {"n": 1}
    expected = ["r1", *(f"n{number}" for number in range(8))]
    assert requests(ledger) == expected
    assert len(list(ledger.home.projections.glob("hits-*"))) <= 3
    rebuild(ledger)
    assert requests(ledger) == expected


def test_a_crash_before_publishing_counts_nothing_twice(ledger, monkeypatch):
    catch_up(ledger)
    send(ledger, [hit("r2")])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(building, "publish", lambda *_, **__: 1 / 0)
        catch_up(ledger)
    assert requests(ledger) == ["r1", "r2"]


def test_a_lost_file_or_another_ledgers_projections_are_built_afresh(ledger, tmp_path):
    catch_up(ledger)
    next(ledger.home.projections.glob("hits-*")).unlink()
    assert requests(ledger) == ["r1"]
    with Ledger(Home(tmp_path / "other")) as other:
        send(other, [start(), hit("x")])
        ledger.home.projections.rename(other.home.projections)
        assert requests(other) == ["x"]


def test_an_answer_that_did_not_wait_says_that_it_is_behind(ledger):
    catch_up(ledger)
    send(ledger, [hit("r2")])
    with FileLock(ledger.home.projections / "build.lock"), Reader(ledger, wait=False) as reader:
        assert coverage(reader).events_in("behind") == 1


def test_erasure_removes_outside_ids_from_disk_even_under_an_open_reader(ledger):
    send(ledger, [hit(name, person=name, private=Private(f"id-{name}")) for name in ("gone", "kept")])
    with Reader(ledger) as reader:
        with ledger.database.writing() as connection:
            vault.erase(connection, ["gone"], T0 + 1)
        catch_up(ledger)
        files = ledger.home.projections.glob("private-*")
        assert [row["request_id"] for f in files for row in pq.ParquetFile(f).read().to_pylist()] == [
            "id-kept"
        ]
        assert reader.rows("SELECT request_id FROM private") == [{"request_id": "id-kept"}]
    assert requests(ledger) == ["r1", "gone", "kept"]


WRITER = """
import pathlib, sys
from ledger.home import Home
from ledger.ledger import Ledger
from ledger.projections import catch_up
from tests.support.events import hit, send
with Ledger(Home(pathlib.Path(sys.argv[1]))) as ledger:
    for number in range(10):
        send(ledger, [hit(f"w{number}")])
        catch_up(ledger)
"""


def test_a_reader_works_while_another_process_writes(ledger, pytestconfig):
    counts = []
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, ledger.home.folder], cwd=pytestconfig.rootpath
    ) as writer:
        while writer.poll() is None:
            counts.append(len(requests(ledger)))
    assert writer.returncode == 0
    assert counts == sorted(counts)
    assert len(requests(ledger)) == 11
