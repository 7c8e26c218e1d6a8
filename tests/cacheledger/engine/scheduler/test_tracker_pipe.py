"""The pipe to the tracker, and the guard around every hook."""

import sys
import time

from cacheledger.core.events import CacheContract
from cacheledger.engine.hooks import Hook
from cacheledger.engine.messages import MessagesLost, PagesCopied, ReplicaStarted, decode_messages
from cacheledger.engine.scheduler.tracker_pipe import TrackerPipe
from cacheledger.engine.settings import read_settings
from tests.support.servers import wait_until
from tests.support.sglang import USER_FILES

STARTED = ReplicaStarted(0, CacheContract("m"), [], [])
SLOW_READER = """
import pathlib, sys, time
folder = pathlib.Path(sys.argv[1])
while not (folder / "go").exists():
    time.sleep(0.01)
(folder / "draft").write_bytes(sys.stdin.buffer.read())
(folder / "draft").rename(folder / "read")
"""


def test_a_stalled_tracker_never_stalls_the_scheduler_and_every_dropped_message_is_counted(tmp_path):
    pipe = TrackerPipe(
        STARTED, lambda: [7], [sys.executable, "-c", SLOW_READER, tmp_path], max_backlog_bytes=100_000
    )
    for n in range(500):
        pipe.send(PagesCopied(n, [2**60] * 1000, "host"))
    (tmp_path / "go").touch()
    pipe.close(30)
    wait_until((tmp_path / "read").exists, "the reader")

    started, *kept, lost = decode_messages(bytearray((tmp_path / "read").read_bytes()))
    assert started == STARTED
    assert [each.at for each in kept] == list(range(len(kept)))
    assert isinstance(lost, MessagesLost) and lost.since <= time.time() * 1000
    assert (lost.count, lost.reason, lost.running) == (500 - len(kept), "hand-off full", [7])
    assert lost.count > 300


def test_the_tracker_imports_nothing_from_the_engines_working_directory(tmp_path, monkeypatch):
    for name in (*USER_FILES, "cacheledger.py", "msgspec.py"):
        (tmp_path / name).write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CACHELEDGER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CACHELEDGER_ENGINE", "test")
    spool = read_settings().spool

    TrackerPipe(STARTED, list).close()

    assert wait_until(lambda: any(path.is_file() for path in spool.rglob("*")), "the start event", 30)


def test_a_fault_in_a_hook_is_counted_and_neither_reaches_sglang_nor_quotes_content(caplog):
    def broken(text):
        raise ValueError(text)

    faults = []
    hook = Hook("a.target", before=broken, after=broken, on_fault=lambda: faults.append(1))
    assert hook(str.upper, "my pin") == "MY PIN"
    assert len(faults) == 2
    assert "ValueError" in caplog.text and "pin" not in caplog.text
